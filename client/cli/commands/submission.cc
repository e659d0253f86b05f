#include "client/cli/commands/submission.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/job_json.h"
#include "client/cli/input/standard_input.h"
#include "client/cli/output/describe.h"

namespace drover::cli {
namespace {

// Stores all of standard input with the job.
absl::Status AddStandardInput(v1::JobSpec& job) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  absl::StatusOr<InputBytes> input = ReadSomeInput(kMaxBytes, std::nullopt);
  if (!input.ok()) return absl::InvalidArgumentError(input.status().message());
  if (!input->ended) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the input is over the limit of ", kMaxBytes,
        " bytes; give the job a file's name instead, or use `drover run`"));
  }
  SetInput(std::move(input->bytes), job);
  return absl::OkStatus();
}

}  // namespace

void WarnOfUnsentInput(const Invocation& invocation, Console& console) {
  const auto path = std::ranges::find_if(invocation.words, NamesStandardInput);
  if (path == invocation.words.end()) return;
  console.Say(*path +
              " is the job's own input, which is empty; yours reaches a "
              "job only by `run`, or by `submit --stdin`");
}

absl::StatusOr<Submission> Submission::Begin(const Invocation& invocation,
                                             Console& console,
                                             Patience patience) {
  const JobFlags& flags = invocation.job;
  if (!invocation.file) {
    absl::Status status = CheckWords(flags, invocation.words);
    if (!status.ok()) return status;
  } else if (flags.task || flags.shell || invocation.send_stdin ||
             !invocation.words.empty()) {
    return absl::InvalidArgumentError(
        "--file names the work, so it takes no command, --task, --shell or "
        "--stdin");
  }
  Caller caller = Caller::OfThisProcess();
  auto defaults = ParseJobFlags(flags, caller);
  if (!defaults.ok()) return defaults.status();
  auto client = Connect(invocation, console, patience);
  if (!client.ok()) return client.status();
  const absl::Status inherited =
      client->is_local() ? InheritFromCaller(flags, caller, *defaults)
                         : CheckRemoteCwd(defaults->command());
  if (!inherited.ok()) return inherited;
  if (!invocation.file) {
    v1::ScheduleRequest sample;
    *sample.mutable_defaults() = *defaults;
    *sample.add_jobs() = MakeJob(flags, {});
    WarnOfMissingWorkers(*client, sample, console);
  }
  for (const std::string& wrapper : FindIneffectiveWrappers()) {
    console.Say(absl::StrCat("what ", wrapper,
                             " has set does not reach the job; put ", wrapper,
                             " in the job's command"));
  }
  return Submission{*std::move(client), std::move(caller),
                    *std::move(defaults)};
}

v1::ScheduleRequest Submission::NewRequest() const {
  v1::ScheduleRequest request;
  *request.mutable_defaults() = defaults;
  return request;
}

v1::ScheduleRequest Submission::RequestFor(const Invocation& invocation) const {
  v1::ScheduleRequest request = NewRequest();
  v1::JobSpec& job = *request.add_jobs();
  job = MakeJob(invocation.job,
                invocation.job.shell
                    ? ShellCommand(absl::StrJoin(invocation.words, " "))
                    : invocation.words);
  return request;
}

client::Scheduled<client::JobId> ScheduleAndPrint(
    const client::Client& client, const v1::ScheduleRequest& request, bool json,
    Console& console) {
  auto scheduled = client.Schedule(request);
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

absl::StatusOr<int> Submit(const Invocation& invocation, Console& console) {
  const auto submission =
      Submission::Begin(invocation, console, Patience::kBrief);
  if (!submission.ok()) return submission.status();
  const client::Client& client = submission->client;

  v1::ScheduleRequest request = invocation.file
                                    ? submission->NewRequest()
                                    : submission->RequestFor(invocation);
  if (invocation.send_stdin) {
    absl::Status status = AddStandardInput(*request.mutable_jobs(0));
    if (!status.ok()) return status;
  } else {
    WarnOfUnsentInput(invocation, console);
  }
  std::vector<int64_t> lines;
  if (invocation.file) {
    // Read whole, so that a mistake in any line's JSON submits nothing.
    JobFileReader reader;
    absl::Status status = ForEachLine(*invocation.file, [&](const Line& line) {
      auto job = reader.Read(line);
      if (!job.ok()) return job.status();
      if (client.is_local() && job->has_command()) {
        ResolveCwd(submission->caller, *job->mutable_command());
      } else if (const auto cwd = CheckRemoteCwd(job->command()); !cwd.ok()) {
        return LineError(line.number, cwd.message());
      }
      *request.add_jobs() = *std::move(job);
      lines.push_back(line.number);
      return absl::OkStatus();
    });
    status.Update(reader.Finish());
    if (!status.ok()) return status;
    WarnOfMissingWorkers(client, request, console);
  }

  const auto [status, ids, duplicates] =
      ScheduleAndPrint(client, request, invocation.json, console);
  if (!status.ok()) {
    if (lines.size() <= ids.size()) return status;
    if (!ids.empty()) {
      console.Say(absl::StrCat("only the ", ids.size(), " jobs before line ",
                               lines[ids.size()], " were accepted"));
    }
    return AttributeToLine(status, std::span(lines).subspan(ids.size()));
  }
  return kExitSuccess;
}

}  // namespace drover::cli
