// The subcommands that change what the server has: cancel, reschedule,
// release, pause and resume.

#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/values.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

// Calls `change` with the client, and with either the ids or the filter.
template <typename Change>
absl::StatusOr<int> ChangeJobs(const Invocation& invocation, Console& console,
                               const char* done, const Change& change) {
  const absl::StatusOr<bool> by_filter = ChoosesByFilter(invocation);
  if (!by_filter.ok()) return by_filter.status();
  const auto ids = ParseIds(invocation.ids);
  if (!ids.ok()) return ids.status();
  const auto filter = ParseFilter(invocation.filter);
  if (!filter.ok()) return filter.status();
  const auto client = Connect(invocation, console, Patience::kBrief);
  if (!client.ok()) return client.status();

  const auto response =
      *by_filter ? change(*client, *filter) : change(*client, *ids);
  if (!response.ok()) return response.status();
  if (response->count() == 0) {
    absl::Status status = CheckFilterNames(*client, *filter);
    if (!status.ok()) return status;
  }
  console.Out(
      invocation.json
          ? JsonLine(*response)
          : absl::StrCat(done, " ", response->count(),
                         response->count() == 1 ? " job\n" : " jobs\n"));
  return kExitSuccess;
}

// A queue may be paused before its first job, so that is only a warning.
absl::Status CheckQueueName(const client::Client& client,
                            const std::string& name, bool pausing,
                            Console& console) {
  const absl::StatusOr<bool> known = IsKnownQueue(client, name);
  if (!known.ok() || *known) return known.status();
  const auto explanation = ExplainNonQueueName(client, name, pausing);
  if (!explanation.ok()) return explanation.status();
  if (!explanation->empty()) {
    return absl::NotFoundError(
        *explanation +
        (pausing ? ". For a new queue of this name, add --force" : ""));
  }
  if (!pausing) return absl::NotFoundError("there is no queue " + name);
  console.Say("there is no queue " + name +
              " yet; the pause will hold its jobs when they come");
  return absl::OkStatus();
}

absl::StatusOr<int> SetPaused(const Invocation& invocation, Console& console,
                              bool paused) {
  if (auto status = CheckUtf8("QUEUE", invocation.queue); !status.ok()) {
    return status;
  }
  const auto client = Connect(invocation, console, Patience::kBrief);
  if (!client.ok()) return client.status();
  if (!invocation.force && !invocation.queue.empty()) {
    absl::Status status =
        CheckQueueName(*client, invocation.queue, paused, console);
    if (!status.ok()) return status;
  }
  const auto queue = paused ? client->PauseQueue(invocation.queue)
                            : client->ResumeQueue(invocation.queue);
  if (!queue.ok()) return queue.status();
  console.Out(invocation.json ? JsonLine(*queue)
                              : absl::StrCat(paused ? "paused " : "resumed ",
                                             Printable(queue->name()), ": ",
                                             queue->accepted(), " waiting, ",
                                             queue->started() + queue->stuck(),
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
  if (auto status = CheckUtf8("release", invocation.resource); !status.ok()) {
    return status;
  }
  const auto client = Connect(invocation, console, Patience::kBrief);
  if (!client.ok()) return client.status();
  const auto resource = client->ReleaseResource(invocation.resource);
  if (!resource.ok()) return resource.status();
  console.Out(invocation.json
                  ? JsonLine(*resource)
                  : "released " + Printable(resource->name()) + "\n");
  return kExitSuccess;
}

}  // namespace drover::cli
