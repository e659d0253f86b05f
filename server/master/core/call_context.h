// The parts of the master that most calls need: the store, the commit bus and
// threads to run on.
#pragma once

#include <cstddef>

#include "client/base/limits.h"
#include "server/master/core/commit_bus.h"
#include "server/master/core/executor.h"
#include "server/store/store.h"

namespace drover {

// No more items are added to a reply that has reached this size. One item is at
// most 3 MiB, so a reply stays under gRPC's default limit of 4 MiB.
inline constexpr size_t kFullReplyBytes = 3 * kMiB / 4;

struct CallContext {
  Store& store;
  CommitBus& commit_bus;
  // Runs tasks that read the store, and so may block.
  Executor& readers;
  // Runs timeouts and heartbeats. Its tasks must not block.
  Executor& alarms;
};

}  // namespace drover
