// What every read of the master's works with.
#pragma once

#include <cstddef>

#include "client/base/limits.h"
#include "server/master/core/commit_bus.h"
#include "server/master/core/executor.h"
#include "server/store/store.h"

namespace drover {

// A reply takes no more once it has this much, and no one item is over 3 MiB.
inline constexpr size_t kFullReplyBytes = 3 * kMiB / 4;

struct CallContext {
  Store& store;
  CommitBus& commit_bus;
  // May block on the store.
  Executor& readers;
  // May not block.
  Executor& alarms;
};

}  // namespace drover
