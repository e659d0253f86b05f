// Lets many threads share the result of one slow read of /proc.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <optional>

#include "client/base/mutex.h"

namespace drover::process {

// Keeps the latest result of a function. Thread-safe.
template <typename T>
class SharedSnapshot {
 public:
  using Clock = std::chrono::steady_clock;

  explicit SharedSnapshot(T (*take)()) : take_(take) {}

  // Calls the function again only if its last call began before `not_before`.
  // A call that is under way is waited for, but not for long, because reading
  // /proc can block.
  std::shared_ptr<const T> Since(Clock::time_point not_before) {
    MutexLock lock(mutex_);
    while (!IsFresh(not_before) && under_way_since_ &&
           Clock::now() < *under_way_since_ + kLongestCall) {
      const Clock::time_point give_up_at = *under_way_since_ + kLongestCall;
      call_ended_.wait_until(lock, give_up_at);
    }
    if (IsFresh(not_before)) return latest_;
    const Clock::time_point began = Clock::now();
    under_way_since_ = began;
    lock.unlock();
    auto taken = std::make_shared<const T>(take_());
    lock.lock();
    under_way_since_.reset();
    began_ = began;
    latest_ = taken;
    call_ended_.notify_all();
    return taken;
  }

 private:
  static constexpr std::chrono::seconds kLongestCall{1};

  bool IsFresh(Clock::time_point not_before) const DROVER_REQUIRES(mutex_) {
    return latest_ != nullptr && began_ >= not_before;
  }

  T (*const take_)();
  Mutex mutex_;
  std::condition_variable call_ended_;
  std::optional<Clock::time_point> under_way_since_ DROVER_GUARDED_BY(mutex_);
  Clock::time_point began_ DROVER_GUARDED_BY(mutex_);
  std::shared_ptr<const T> latest_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
