// Implements the subcommands that control a worker: drain and resize.

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/time.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/input/values.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/text.h"

namespace drover::cli {
namespace {

// Polls until the worker has disconnected. The server's own worker never does,
// so for that one it polls until no slot is left.
absl::Status AwaitDrained(const client::Client& client,
                          const v1::Worker& drained) {
  constexpr std::chrono::milliseconds kPollInterval{100};
  const bool leaves = drained.health() == v1::Worker::DRAINING;
  const auto still_works = [&](const v1::Worker& worker) {
    return worker.instance() == drained.instance() &&
           (leaves || !worker.has_watchdog_tick_time() ||
            !worker.slots().empty());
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

absl::StatusOr<int> Drain(const Invocation& invocation, Console& console) {
  const WorkerFlags& flags = invocation.worker;
  DROVER_RETURN_IF_ERROR(CheckUtf8("drain", flags.name));
  v1::DrainWorkerRequest request;
  request.set_worker(flags.name);
  if (flags.grace) {
    DROVER_ASSIGN_OR_RETURN(const auto grace,
                            ParseDuration("--grace", *flags.grace));
    *request.mutable_grace() = ToProto(grace);
  }
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto worker, client.DrainWorker(request));
  if (flags.wait) DROVER_RETURN_IF_ERROR(AwaitDrained(client, worker));
  console.Out(invocation.json
                  ? JsonLine(worker)
                  : absl::StrCat(flags.wait ? "drained " : "draining ",
                                 Printable(worker.name()), "\n"));
  return kExitSuccess;
}

absl::StatusOr<int> Resize(const Invocation& invocation, Console& console) {
  const WorkerFlags& flags = invocation.worker;
  DROVER_RETURN_IF_ERROR(CheckUtf8("resize", flags.name));
  v1::ResizeWorkerRequest request;
  request.set_worker(flags.name);
  request.set_size(flags.size);
  DROVER_ASSIGN_OR_RETURN(const auto client, Connect(invocation, console));
  DROVER_ASSIGN_OR_RETURN(const auto worker, client.ResizeWorker(request));
  console.Out(invocation.json
                  ? JsonLine(worker)
                  : absl::StrCat(Printable(worker.name()), " has ",
                                 worker.size(),
                                 worker.size() == 1 ? " slot\n" : " slots\n"));
  return kExitSuccess;
}

}  // namespace drover::cli
