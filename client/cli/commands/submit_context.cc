#include "client/cli/commands/submit_context.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/output/json_writer.h"

namespace drover::cli {
namespace {

// Whether this process's standard output and error are the same file, pipe or
// terminal, and the job's are not redirected to files.
bool StreamsGoToOnePlace(const JobFlags& flags) {
  if (flags.stdout_file || flags.stderr_file) return false;
  struct stat out{};
  struct stat err{};
  // /dev/null does not count. If the caller discards both streams, the server
  // keeps them apart for `drover logs`.
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino &&
         (!S_ISCHR(out.st_mode) || isatty(STDOUT_FILENO) == 1);
}

// Whether the word, or its value after "=", is a path to standard input.
bool NamesStandardInput(std::string_view word) {
  word.remove_prefix(word.find('=') + 1);
  return word == "/dev/stdin" || word == "/dev/fd/0" ||
         word == "/proc/self/fd/0";
}

}  // namespace

void ScheduleWarnings::Show(const std::vector<std::string>& warnings) {
  constexpr size_t kMostShown = 16;
  for (const std::string& warning : warnings) {
    if (shown_.size() < kMostShown && shown_.insert(warning).second)
      console_.Say(warning);
  }
}

void AttachOutput(const JobFlags& flags, v1::ScheduleRequest& request) {
  v1::Attachment& attachment =
      *request.mutable_defaults()->mutable_attachment();
  attachment.set_reads_output(true);
  attachment.set_merge_stderr(StreamsGoToOnePlace(flags));
}

void WarnOfUnsentInput(const Invocation& invocation, Console& console) {
  const auto path = std::ranges::find_if(invocation.words, NamesStandardInput);
  if (path == invocation.words.end()) return;
  console.Say(*path +
              " is the job's own input, which is empty; yours reaches a "
              "job only by `run`, or by `submit --stdin`");
}

absl::StatusOr<SubmitContext> SubmitContext::Begin(const Invocation& invocation,
                                                   Console& console,
                                                   Patience patience) {
  const JobFlags& flags = invocation.job;
  if (!invocation.file) {
    DROVER_RETURN_IF_ERROR(CheckWords(flags, invocation.words));
  } else if (flags.task || flags.shell || invocation.send_stdin ||
             !invocation.words.empty()) {
    return absl::InvalidArgumentError(
        "--file names the work, so it takes no command, --task, --shell or "
        "--stdin");
  }
  ShellContext caller = ShellContext::OfThisProcess();
  DROVER_ASSIGN_OR_RETURN(auto defaults, ParseJobFlags(flags, caller));
  DROVER_ASSIGN_OR_RETURN(auto client, Connect(invocation, console, patience));
  DROVER_RETURN_IF_ERROR(client.is_local()
                             ? InheritFromCaller(flags, caller, defaults)
                             : CheckRemoteCwd(defaults.command()));
  SubmitContext context{client, std::move(caller), std::move(defaults)};
  WarnOfMissingWorkers(client, context.RequestFor(invocation), console);
  for (const std::string& wrapper : FindIneffectiveWrappers()) {
    console.Say(absl::StrCat("what ", wrapper,
                             " has set does not reach the job; put ", wrapper,
                             " in the job's command"));
  }
  return context;
}

v1::ScheduleRequest SubmitContext::RequestFor(
    const Invocation& invocation) const {
  v1::ScheduleRequest request;
  *request.mutable_defaults() = defaults;
  if (invocation.file) return request;
  *request.add_jobs() = MakeJob(
      invocation.job, invocation.job.shell
                          ? ShellCommand(absl::StrJoin(invocation.words, " "))
                          : invocation.words);
  return request;
}

client::Scheduled<client::JobId> ScheduleAndPrint(
    const client::Client& client, const v1::ScheduleRequest& request, bool json,
    Console& console, ScheduleWarnings& warnings) {
  auto scheduled = client.Schedule(request);
  warnings.Show(scheduled.warnings);
  const std::vector<client::JobId>& ids = scheduled.accepted;
  for (const int index : scheduled.duplicate_indexes) {
    console.Say(
        absl::StrCat("job ", ids[index],
                     " has that unique key already, so no other was made"));
  }
  if (json) {
    scheduled.status.Update(client.BatchGetJobs(
        ids, [&](const v1::Job& job) { return console.Out(JsonLine(job)); }));
    return scheduled;
  }
  std::string text;
  for (const client::JobId id : ids) absl::StrAppend(&text, id, "\n");
  console.Out(text);
  return scheduled;
}

}  // namespace drover::cli
