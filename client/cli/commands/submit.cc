// Implements `drover submit`, which schedules one job, or a file of jobs, and
// prints their ids without waiting for them.

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/submit_context.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/job_json.h"
#include "client/cli/input/standard_input.h"

namespace drover::cli {
namespace {

absl::Status AddStandardInput(v1::JobSpec& job) {
  DROVER_ASSIGN_OR_RETURN(auto input,
                          ReadSomeInput(kMaxJobBytes, std::nullopt));
  if (!input.ended) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the input is over the limit of ", kMaxJobBytes,
        " bytes; give the job a file's name instead, or use `drover run`"));
  }
  SetInput(std::move(input.bytes), job);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Submit(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(
      const auto context,
      SubmitContext::Begin(invocation, console, Patience::kBrief));
  const client::Client& client = context.client;

  v1::ScheduleRequest request = context.RequestFor(invocation);
  if (invocation.send_stdin) {
    DROVER_RETURN_IF_ERROR(AddStandardInput(*request.mutable_jobs(0)));
  } else {
    WarnOfUnsentInput(invocation, console);
  }
  std::vector<int64_t> lines;
  if (invocation.file) {
    // Read the whole file first, so that a bad line means nothing is submitted.
    JobFileReader reader;
    absl::Status status =
        ForEachLine(*invocation.file, [&](const Line& line) -> absl::Status {
          DROVER_ASSIGN_OR_RETURN(v1::JobSpec job, reader.Read(line));
          if (client.is_local() && job.has_command()) {
            ResolveCwd(context.caller, *job.mutable_command());
            PinShareVariables(*job.mutable_command());
          } else if (const auto cwd = CheckRemoteCwd(job.command());
                     !cwd.ok()) {
            return LineError(line.number, cwd.message());
          }
          *request.add_jobs() = std::move(job);
          lines.push_back(line.number);
          return absl::OkStatus();
        });
    status.Update(reader.Finish());
    DROVER_RETURN_IF_ERROR(status);
    WarnOfMissingWorkers(client, request, console);
  }

  ScheduleWarnings warnings(console);
  const auto scheduled =
      ScheduleAndPrint(client, request, invocation.json, console, warnings);
  const absl::Status& status = scheduled.status;
  const std::vector<client::JobId>& ids = scheduled.accepted;
  if (status.ok()) return kExitSuccess;
  const bool a_line_was_refused = lines.size() > ids.size();
  if (!a_line_was_refused) return status;
  if (!ids.empty()) {
    console.Say(absl::StrCat("only the ", ids.size(), " jobs before line ",
                             lines[ids.size()], " were accepted"));
  }
  return AttributeToLine(status, std::span(lines).subspan(ids.size()));
}

}  // namespace drover::cli
