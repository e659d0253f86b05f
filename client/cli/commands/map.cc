// Implements `drover map`: checks its options, and runs --dry-run and --detach.
// attached_map.cc has the default mode, which waits for the jobs.

#include <unistd.h>

#include <optional>
#include <utility>

#include "client/base/status_macros.h"
#include "client/cli/commands/attached_map.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/submit_context.h"
#include "client/cli/input/map_jobs.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json_writer.h"

namespace drover::cli {
namespace {

// Returns the job options that --dry-run shows. The variables of `--env NAME`
// are left out, so that values from the caller's environment are not printed.
absl::StatusOr<v1::JobSpec> DryRunOptions(JobFlags flags, bool json,
                                          Console& console) {
  DROVER_RETURN_IF_ERROR(
      ParseJobFlags(flags, ShellContext::OfThisProcess()).status());
  const size_t inherited = std::erase_if(
      flags.env,
      [](const std::string& entry) { return entry.find('=') == entry.npos; });
  if (inherited > 0 && json) {
    console.Say(
        "the JSON leaves out the variables that --env NAME takes from your "
        "environment");
  }
  // The names of the output files are filled in for each job.
  flags.stdout_file = flags.stderr_file = std::nullopt;
  return ParseJobFlags(flags, {});
}

absl::StatusOr<int> MapDryRun(MapJobs& jobs, const JobFlags& flags, bool json,
                              Console& console) {
  DROVER_ASSIGN_OR_RETURN(const auto options,
                          DryRunOptions(flags, json, console));
  while (jobs.input().open()) {
    std::string text;
    for (const Item& item : jobs.Take()) {
      if (json) {
        v1::JobSpec job = options;
        job.MergeFrom(jobs.JobFor(item));
        text += JsonLine(job);
      } else if (flags.shell) {
        text += jobs.command().ShowScript(item) + "\n";
      } else {
        text += DescribeWork(jobs.JobFor(item)) + "\n";
      }
    }
    if (!console.Out(text)) return kExitFailure;
  }
  return SuccessIf(jobs.input().status());
}

absl::StatusOr<int> MapDetached(MapJobs& jobs, const SubmitContext& context,
                                bool json, Console& console) {
  ScheduleWarnings warnings(console);
  while (jobs.input().open()) {
    const std::vector<Item> items = jobs.Take();
    if (items.empty()) continue;
    const auto scheduled = ScheduleAndPrint(
        context.client, jobs.RequestFor(items, context.defaults), json, console,
        warnings);
    if (!scheduled.status.ok()) {
      return jobs.AttributeToItem(scheduled.status, items,
                                  scheduled.accepted.size());
    }
    if (!console.write_status().ok()) return kExitFailure;
  }
  return SuccessIf(jobs.input().status());
}

}  // namespace

absl::StatusOr<int> Map(const Invocation& given, Console& console) {
  // This is a copy, because MapInput::Open removes the items from the words.
  Invocation invocation = given;
  const MapFlags& flags = invocation.map;
  const bool attached = !flags.detach && !flags.dry_run;
  if (const auto& key = invocation.job.unique_key;
      key && (attached || !HasPlaceholder(*key))) {
    return absl::InvalidArgumentError(
        "map takes --unique-key only with --detach, and with a placeholder in "
        "it, as in --unique-key 'ocr {}'");
  }
  for (const auto& file :
       {invocation.job.stdout_file, invocation.job.stderr_file}) {
    if (file && !HasPlaceholder(*file) && *file != "/dev/null") {
      return absl::InvalidArgumentError(
          "every job would overwrite " + *file +
          "; put a placeholder in the name, as in --stdout '{/.}.out'");
    }
  }
  DROVER_ASSIGN_OR_RETURN(
      auto input,
      MapInput::Open(invocation.words, STDIN_FILENO,
                     flags.null ? Separator::kNul : Separator::kNewline));
  DROVER_RETURN_IF_ERROR(CheckWords(invocation.job, invocation.words));
  using Form = ItemTemplate::Form;
  DROVER_ASSIGN_OR_RETURN(
      auto command,
      ItemTemplate::Make(invocation.words,
                         invocation.job.task    ? Form::kTaskArguments
                         : invocation.job.shell ? Form::kScript
                                                : Form::kCommand));
  MapJobs jobs(invocation.job, std::move(command), std::move(input));
  if (flags.dry_run)
    return MapDryRun(jobs, invocation.job, invocation.json, console);

  DROVER_ASSIGN_OR_RETURN(
      const auto context,
      SubmitContext::Begin(invocation, console, Patience::kEndless));
  WarnOfUnsentInput(invocation, console);
  if (flags.detach) {
    return MapDetached(jobs, context, invocation.json, console);
  }
  return MapAttached(invocation, context, jobs, console);
}

}  // namespace drover::cli
