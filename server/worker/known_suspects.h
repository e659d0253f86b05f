// The suspects that one master has told this worker of. See Suspects in
// worker_channel.proto.
#pragma once

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "client/base/mutex.h"

namespace drover::worker {

// Thread-safe. The dispatcher sets the list, and slots read it before each job.
class KnownSuspects {
 public:
  void Set(std::vector<std::string> names) {
    const MutexLock lock(mutex_);
    empty_ = names.empty();
    names_ = std::move(names);
  }

  // Takes no lock, as the list is nearly always empty.
  bool empty() const { return empty_; }

  std::vector<std::string> names() const {
    const MutexLock lock(mutex_);
    return names_;
  }

 private:
  std::atomic<bool> empty_{true};
  mutable Mutex mutex_;
  std::vector<std::string> names_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
