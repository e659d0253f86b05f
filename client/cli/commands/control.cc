// Implements the subcommands that control jobs, queues and resources: cancel,
// reschedule, pause, resume and release.

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/values.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

// Runs cancel or reschedule. `change` is called with the client and with either
// the ids or the filter. `done` is the verb for the message, as in "cancelled 3
// jobs".
template <typename Change>
absl::StatusOr<int> ChangeJobs(const Invocation& invocation, Console& console,
                               const char* done, const Change& change) {
  DROVER_ASSIGN_OR_RETURN(const bool by_filter, ChoosesByFilter(invocation));
  DROVER_ASSIGN_OR_RETURN(const auto ids, ParseIds(invocation.ids));
  DROVER_ASSIGN_OR_RETURN(const auto filter, ParseFilter(invocation.filter));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));

  DROVER_ASSIGN_OR_RETURN(const auto response, by_filter
                                                   ? change(client, filter)
                                                   : change(client, ids));
  if (response.count() == 0) {
    DROVER_RETURN_IF_ERROR(CheckFilterNames(client, filter));
  }
  console.Out(invocation.json
                  ? JsonLine(response)
                  : absl::StrCat(done, " ", response.count(),
                                 response.count() == 1 ? " job\n" : " jobs\n"));
  return kExitSuccess;
}

// Checks the name given to pause or resume. A queue may be paused before its
// first job, so pausing an unknown queue is only a warning, unless the name is
// that of a feed or a worker.
absl::Status CheckQueueName(const client::Client& client,
                            const std::string& name, bool pausing,
                            Console& console) {
  DROVER_ASSIGN_OR_RETURN(const bool known, IsKnownQueue(client, name));
  if (known) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(const auto explanation,
                          ExplainNonQueueName(client, name, pausing));
  if (!explanation.empty()) {
    return absl::NotFoundError(
        explanation +
        (pausing ? ". For a new queue of this name, add --force" : ""));
  }
  if (!pausing) return absl::NotFoundError("there is no queue " + name);
  console.Say("there is no queue " + name +
              " yet; the pause will hold its jobs when they come");
  return absl::OkStatus();
}

absl::StatusOr<int> SetPaused(const Invocation& invocation, Console& console,
                              bool paused) {
  DROVER_RETURN_IF_ERROR(CheckUtf8("QUEUE", invocation.queue));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  if (!invocation.force && !invocation.queue.empty()) {
    DROVER_RETURN_IF_ERROR(
        CheckQueueName(client, invocation.queue, paused, console));
  }
  DROVER_ASSIGN_OR_RETURN(const auto queue,
                          paused ? client.PauseQueue(invocation.queue)
                                 : client.ResumeQueue(invocation.queue));
  console.Out(invocation.json ? JsonLine(queue)
                              : absl::StrCat(paused ? "paused " : "resumed ",
                                             Printable(queue.name()), ": ",
                                             queue.accepted(), " waiting, ",
                                             queue.started() + queue.stuck(),
                                             " running\n"));
  return kExitSuccess;
}

}  // namespace

absl::StatusOr<int> Pause(const Invocation& invocation, Console& console) {
  return SetPaused(invocation, console, true);
}

absl::StatusOr<int> Resume(const Invocation& invocation, Console& console) {
  return SetPaused(invocation, console, false);
}

absl::StatusOr<int> Cancel(const Invocation& invocation, Console& console) {
  return ChangeJobs(invocation, console, "cancelled",
                    [](const client::Client& client, const auto& jobs) {
                      return client.Cancel(jobs);
                    });
}

absl::StatusOr<int> Reschedule(const Invocation& invocation, Console& console) {
  return ChangeJobs(invocation, console, "rescheduled",
                    [](const client::Client& client, const auto& jobs) {
                      return client.Reschedule(jobs);
                    });
}

absl::StatusOr<int> Release(const Invocation& invocation, Console& console) {
  DROVER_RETURN_IF_ERROR(CheckUtf8("release", invocation.resource));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto resource,
                          client.ReleaseResource(invocation.resource));
  console.Out(invocation.json
                  ? JsonLine(resource)
                  : "released " + Printable(resource.name()) + "\n");
  return kExitSuccess;
}

}  // namespace drover::cli
