// Lets many threads share the result of one slow read of /proc.
#pragma once

#include <chrono>
#include <memory>

#include "client/base/mutex.h"

namespace drover::process {

// Keeps the latest result of a function. Thread-safe.
template <typename T>
class SharedSnapshot {
 public:
  using Clock = std::chrono::steady_clock;

  explicit SharedSnapshot(T (*take)()) : take_(take) {}

  // Calls the function again only if its last call began before `not_before`.
  // The lock is not held meanwhile, because reading /proc can block.
  std::shared_ptr<const T> Since(Clock::time_point not_before) {
    {
      const MutexLock lock(mutex_);
      if (latest_ && began_ >= not_before) return latest_;
    }
    const Clock::time_point began = Clock::now();
    auto taken = std::make_shared<const T>(take_());
    const MutexLock lock(mutex_);
    began_ = began;
    return latest_ = taken;
  }

 private:
  T (*const take_)();
  Mutex mutex_;
  Clock::time_point began_ DROVER_GUARDED_BY(mutex_);
  std::shared_ptr<const T> latest_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
