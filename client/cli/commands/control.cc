// Implements the subcommands that control jobs, queues, resources and workers:
// cancel, reschedule, pause, resume, release, drain and resize.

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/unknown_names.h"
#include "client/cli/input/values.h"
#include "client/cli/output/json_writer.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

int PrintReply(const Invocation& invocation, Console& console,
               const google::protobuf::Message& reply,
               const std::string& text) {
  console.Out(invocation.json ? JsonLine(reply) : text + "\n");
  return kExitSuccess;
}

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
  return PrintReply(invocation, console, response,
                    absl::StrCat(done, " ", Count(response.count(), "job")));
}

absl::StatusOr<int> SetPaused(const Invocation& invocation, Console& console,
                              bool paused) {
  const std::string& name = invocation.name;
  DROVER_RETURN_IF_ERROR(CheckUtf8("QUEUE", name));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  if (!invocation.force && !name.empty()) {
    DROVER_RETURN_IF_ERROR(CheckQueueName(client, name, paused, console));
  }
  DROVER_ASSIGN_OR_RETURN(const auto queue, paused ? client.PauseQueue(name)
                                                   : client.ResumeQueue(name));
  return PrintReply(
      invocation, console, queue,
      absl::StrFormat("%s %s: %d waiting, %d running",
                      paused ? "paused" : "resumed", Printable(queue.name()),
                      queue.accepted(), queue.started() + queue.stuck()));
}

// Polls until the worker has disconnected. The server's own worker never does,
// so for that one it polls until no slot is left.
absl::Status AwaitDrained(const client::Client& client,
                          const v1::Worker& drained) {
  constexpr std::chrono::milliseconds kPollInterval{100};
  const bool will_disconnect = drained.health() == v1::Worker::DRAINING;
  const auto still_works = [&](const v1::Worker& worker) {
    const bool slots_are_unknown = !worker.has_watchdog_tick_time();
    return worker.instance() == drained.instance() &&
           (will_disconnect || slots_are_unknown || !worker.slots().empty());
  };
  while (true) {
    const auto response = client.ListWorkers();
    if (!response.ok() ||
        std::ranges::none_of(response->workers(), still_works))
      return response.status();
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace

absl::StatusOr<int> Pause(const Invocation& invocation, Console& console) {
  return SetPaused(invocation, console, /*paused=*/true);
}

absl::StatusOr<int> Resume(const Invocation& invocation, Console& console) {
  return SetPaused(invocation, console, /*paused=*/false);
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
  DROVER_RETURN_IF_ERROR(CheckUtf8("release", invocation.name));
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto resource,
                          client.ReleaseResource(invocation.name));
  return PrintReply(invocation, console, resource,
                    "released " + Printable(resource.name()));
}

absl::StatusOr<int> Drain(const Invocation& invocation, Console& console) {
  DROVER_RETURN_IF_ERROR(CheckUtf8("drain", invocation.name));
  v1::DrainWorkerRequest request;
  request.set_worker(invocation.name);
  if (invocation.grace) {
    DROVER_ASSIGN_OR_RETURN(const auto grace,
                            ParseDuration("--grace", *invocation.grace));
    *request.mutable_grace() = ToProto(grace);
  }
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto worker, client.DrainWorker(request));
  if (invocation.wait) DROVER_RETURN_IF_ERROR(AwaitDrained(client, worker));
  const char* const verb = invocation.wait ? "drained " : "draining ";
  return PrintReply(invocation, console, worker,
                    verb + Printable(worker.name()));
}

absl::StatusOr<int> Resize(const Invocation& invocation, Console& console) {
  DROVER_RETURN_IF_ERROR(CheckUtf8("resize", invocation.name));
  v1::ResizeWorkerRequest request;
  request.set_worker(invocation.name);
  request.set_size(invocation.slots);
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto worker, client.ResizeWorker(request));
  return PrintReply(
      invocation, console, worker,
      Printable(worker.name()) + " has " + Count(worker.size(), "slot"));
}

}  // namespace drover::cli
