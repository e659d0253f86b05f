// The parts that the whole master shares: the store, the threads, and the ways
// into and out of the scheduler. Each part is thread-safe.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <utility>

#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/master/core/commit_bus.h"
#include "server/master/core/current_catalog.h"
#include "server/master/core/disk_space_guard.h"
#include "server/master/core/store_health.h"
#include "server/master/core/worker_requests.h"
#include "server/scheduler/scheduler.h"

namespace drover {

// No more items are added to a reply that has reached this size. One item is at
// most 3 MiB, so a reply stays under gRPC's default limit of 4 MiB.
inline constexpr size_t kFullReplyBytes = 3 * kMiB / 4;

struct CoreContext {
  CoreContext(std::unique_ptr<Store> given_store,
              SchedulerOptions given_options, Catalog first_catalog,
              HealthOptions health_options)
      : options(std::move(given_options)),
        owned_store(std::move(given_store)),
        health(store, std::move(health_options)),
        catalog(*inputs, std::move(first_catalog)) {}

  // Posts an input that has a `call` field. `done` gets the reply once the
  // call's effects are durable. An error means that the store hangs or the
  // master is stopping, and then `done` is never called.
  absl::Status CallScheduler(auto input, Done<Reply> done) {
    DROVER_RETURN_IF_ERROR(health.CheckHang());
    input.call = CallId(++last_call);
    return inputs->Post({std::move(input), std::move(done)}) ? absl::OkStatus()
                                                             : ShuttingDown();
  }

  absl::StatusOr<Reply> CallSchedulerAndWait(auto input) {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
    auto future = promise->get_future();
    DROVER_RETURN_IF_ERROR(CallScheduler(
        std::move(input),
        [promise](auto reply) { promise->set_value(std::move(reply)); }));
    return future.get();
  }

  const SchedulerOptions options;
  // Master::Stop destroys the store, after everything that uses it has stopped.
  std::unique_ptr<Store> owned_store;
  Store& store = *owned_store;
  StoreHealth health;
  // Runs functions that read the store, and so may block.
  Executor readers{"drover-read", /*threads=*/4};
  // Runs timeouts and heartbeats. They must not block.
  Executor alarms{"drover-alarm", /*threads=*/1};
  CommitBus commit_bus{store, readers};
  const std::shared_ptr<InputQueue> inputs = std::make_shared<InputQueue>();
  const std::shared_ptr<WorkerChannels> channels =
      std::make_shared<WorkerChannels>(inputs);
  CurrentCatalog catalog;
  WorkerRequests worker_requests{*channels, alarms};
  DiskSpaceGuard disk_guard{store, *channels};
  std::atomic<uint64_t> last_call = 0;
};

}  // namespace drover
