// Implements `drover run`, which runs one job as if it were a local command. It
// passes on the job's input and output, and exits with the job's status.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/owned_jobs.h"
#include "client/cli/commands/submit_context.h"
#include "client/cli/input/run_input.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/output_printer.h"

namespace drover::cli {
namespace {

int ExitStatus(const v1::Event& last) {
  if (last.state() == v1::Job::COMPLETED) return kExitSuccess;
  const v1::Failure::Reason reason = last.failure().reason();
  if (reason == v1::Failure::TIMED_OUT) return kExitTimeout;
  if (reason == v1::Failure::SPAWN_ERROR) return kExitCannotStart;
  if (reason == v1::Failure::INPUT_LOST) return kExitFailure;
  // The process that was killed need not be the one whose status counts.
  if (reason == v1::Failure::OUT_OF_MEMORY) return kExitSignal + SIGKILL;
  const v1::Result& result = last.result();
  if (result.signal() != 0) return kExitSignal + result.signal();
  return result.exit_code() != 0 ? result.exit_code() : kExitFailure;
}

// Whether the attempt ended because its worker was lost. If the attempt cannot
// be found, the answer is yes. That is safe, because ResumedOutput checks that
// the next attempt really repeats the output.
bool WasInterrupted(const client::Client& client, client::JobId id,
                    int32_t number) {
  const absl::StatusOr<v1::Job> job = client.GetJob(id);
  return !job.ok() ||
         std::ranges::none_of(job->attempts(), [&](const auto& attempt) {
           return attempt.number() == number &&
                  attempt.result().failure().reason() !=
                      v1::Failure::WORKER_LOST;
         });
}

// Whether to tell the user why the job did not complete. A plain exit code gets
// no message, as in a shell, unless the server has added something to it.
bool NeedsExplaining(const v1::Event& last) {
  return last.state() != v1::Job::COMPLETED &&
         last.failure().message() !=
             absl::StrCat("exited with status ", last.result().exit_code());
}

void ReportWhileRunning(const v1::Event& event, v1::Job::State before,
                        Console& console) {
  const client::JobId id = event.job_id();
  if (event.state() == v1::Job::STUCK) {
    console.Say(DescribeJobProblem(id, event.state(), {}, event.diagnosis()));
  } else if (event.state() == v1::Job::STARTED && before == v1::Job::STUCK) {
    console.Say(absl::StrCat("job ", id, " is moving again"));
  } else if (event.state() == v1::Job::ACCEPTED && event.has_failure()) {
    console.Say(absl::StrCat(
        "job ", id, " will run again: ", DescribeFailure(event.failure())));
  }
}

// Prints the job's output until the job has finished, and returns its last
// event.
absl::StatusOr<v1::Event> Follow(const client::Client& client, client::JobId id,
                                 OutputPrinter& output, OwnedJobs& owned,
                                 Console& console) {
  v1::Event last;
  absl::Status read;
  std::stop_source stop_watching;
  std::jthread reader;
  const auto on_event = [&](const v1::Event& event) {
    // Start reading when the first attempt starts. The request names that
    // attempt, so that a quick retry cannot hide its output.
    if (event.attempt() > 0 && !reader.joinable()) {
      reader = std::jthread(
          [&, attempt = event.attempt()](const std::stop_token& stop) {
            v1::ReadOutputRequest request;
            request.set_attempt(attempt);
            request.set_follow(true);
            request.set_attachment(owned.attachment()->name());
            read = output.Read(client, request, stop);
            if (!console.write_status().ok()) stop_watching.request_stop();
          });
    }
    if (!owned.cancelled()) ReportWhileRunning(event, last.state(), console);
    last = event;
  };

  v1::WatchRequest request;
  request.add_job_ids(id);
  request.set_include_results(true);
  request.set_attachment(owned.attachment()->name());
  DROVER_RETURN_IF_ERROR(client.Watch(
      request,
      [&](const v1::WatchResponse& response) {
        for (const v1::Event& event : response.events()) on_event(event);
        return true;
      },
      stop_watching.get_token()));
  if (reader.joinable()) reader.join();
  if (!read.ok()) {
    return absl::DataLossError(
        absl::StrCat("the output is incomplete: ", read.message()));
  }
  return last;
}

}  // namespace

absl::StatusOr<int> Run(const Invocation& invocation, Console& console) {
  DROVER_ASSIGN_OR_RETURN(
      const auto context,
      SubmitContext::Begin(invocation, console, Patience::kEndless));
  const client::Client& client = context.client;

  RunInput input(console);
  OwnedJobs owned(client, console,
                  [&input](const auto& notice) { input.OnNotice(notice); });
  v1::ScheduleRequest request = context.RequestFor(invocation);
  request.mutable_defaults()->mutable_attachment()->set_name(
      owned.attachment()->name());
  AttachOutput(invocation.job, request);
  // With --stdin the input's bytes are sent. Otherwise a local job is offered
  // the descriptor itself.
  DROVER_RETURN_IF_ERROR(
      invocation.send_stdin ? input.PrepareToSend(request)
                            : input.PrepareToShare(client.is_local(), request));
  const std::jthread input_server = input.Serve(*owned.attachment());

  client::Scheduled<client::JobId> scheduled;
  owned.Schedule([&] {
    scheduled = client.Schedule(request);
    owned.attachment()->Keep(scheduled.accepted);
    // If the unique key matched an existing job, that job belongs to someone
    // else and must not be cancelled.
    return scheduled.duplicate_indexes.empty() ? scheduled.accepted
                                               : std::vector<client::JobId>();
  });
  DROVER_RETURN_IF_ERROR(scheduled.status);
  ScheduleWarnings(console).Show(scheduled.warnings);
  if (owned.cancelled()) return kExitFailure;
  const client::JobId id = scheduled.accepted.front();
  if (!scheduled.duplicate_indexes.empty()) {
    console.Say(absl::StrCat(
        "job ", id, " has that unique key already; following it instead"));
  }

  OutputPrinter output(id, console, invocation.json);
  // Leave repeated output out of a file or a pipe. On a terminal it is printed,
  // because the user can see that the job has started again.
  if (isatty(STDOUT_FILENO) != 1 && !invocation.json)
    output.ResumeAfterInterruptions(
        std::bind_front(WasInterrupted, client, id));
  const auto last = Follow(client, id, output, owned, console);
  if (!console.write_status().ok()) owned.CancelAll();
  if (owned.cancelled()) return kExitFailure;
  DROVER_RETURN_IF_ERROR(last.status());

  const bool complete = output.Finish(*last);
  const bool ran = last->attempt() > 0;
  // The message for INPUT_LOST already says what became of the input.
  if (ran && last->failure().reason() != v1::Failure::INPUT_LOST)
    input.Finish();
  if (const auto leftovers = DescribeKilledLeftovers(id, last->result()))
    console.Say(*leftovers);
  if (NeedsExplaining(*last))
    console.Say(DescribeJobProblem(id, last->state(), last->failure(), {}));
  if (invocation.json) {
    DROVER_ASSIGN_OR_RETURN(const auto job, client.GetJob(id));
    console.Out(JsonLine(job));
  }
  const int status = ExitStatus(*last);
  return status == kExitSuccess && !complete ? kExitFailure : status;
}

}  // namespace drover::cli
