// What the commands of one worker share to have their memory limited.
#pragma once

#include <memory>

#include "drover/pool.h"
#include "drover/v1/worker.pb.h"
#include "server/process/memory/cgroups.h"
#include "server/worker/memory_guard.h"

namespace drover::worker {

// Thread-safe.
class MemoryControl {
 public:
  // If the worker runs commands, this claims the cgroup that is delegated to
  // the process, if there is one. `pool` runs whatever can hang.
  MemoryControl(bool runs_commands, pool::Pool& pool);

  v1::Worker::MemoryControl control() const {
    return cgroups_ != nullptr ? v1::Worker::CGROUP : v1::Worker::SAMPLING;
  }
  // Null if there is no delegated cgroup.
  process::JobCgroups* cgroups() const { return cgroups_.get(); }
  MemoryGuard& guard() { return guard_; }

 private:
  std::shared_ptr<process::JobCgroups> cgroups_;
  MemoryGuard guard_;
};

}  // namespace drover::worker
