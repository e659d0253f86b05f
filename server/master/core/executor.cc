#include "server/master/core/executor.h"

#include <pthread.h>

#include "server/master/core/call.h"

namespace drover {

Executor::Executor(const char* name, int threads) {
  try {
    for (int i = 0; i < threads; ++i) {
      pthread_setname_np(
          threads_.emplace_back([this] { RunQueued(); }).native_handle(), name);
    }
  } catch (...) {
    // Without Stop, joining the threads that did start would block forever.
    Stop();
    throw;
  }
}

absl::Status Executor::Post(std::function<void()> function) {
  constexpr size_t kMaxQueued = 100'000;
  {
    const MutexLock lock(mutex_);
    if (stopped_) return ShuttingDown();
    if (queue_.size() >= kMaxQueued) {
      return absl::UnavailableError(
          "the server is busy: 100,000 calls are waiting for the store");
    }
    queue_.push_back(std::move(function));
  }
  changed_.notify_one();
  return absl::OkStatus();
}

Executor::Alarm Executor::PostAfter(Duration delay,
                                    std::function<void()> function) {
  const MutexLock lock(mutex_);
  const Alarm alarm(Instant::Now().steady + delay, ++last_alarm_);
  if (stopped_) return alarm;
  if (alarms_.empty() || alarm < alarms_.begin()->first) changed_.notify_one();
  alarms_.emplace(alarm, std::move(function));
  return alarm;
}

void Executor::Cancel(const Alarm& alarm) {
  // Functions are always destroyed without the lock, because destroying what
  // they capture may call back into the executor.
  MutexLock lock(mutex_);
  const auto cancelled = alarms_.extract(alarm);
  lock.unlock();
}

void Executor::Stop() {
  MutexLock lock(mutex_);
  stopped_ = true;
  lock.unlock();
  changed_.notify_all();
  threads_.clear();
  lock.lock();
  const auto dropped = std::exchange(alarms_, {});
  lock.unlock();
}

void Executor::RunQueued() {
  MutexLock lock(mutex_);
  while (!stopped_ || !queue_.empty()) {
    // Each iteration moves one due alarm to the back of the queue, so that
    // neither alarms nor ordinary functions starve.
    if (!stopped_ && !alarms_.empty() &&
        alarms_.begin()->first.first <= Instant::Now().steady) {
      queue_.push_back(std::move(alarms_.extract(alarms_.begin()).mapped()));
    }
    if (queue_.empty()) {
      if (alarms_.empty()) {
        changed_.wait(lock);
      } else {
        // The time is copied, as its alarm may be erased during the wait.
        changed_.wait_until(lock, SteadyTime(alarms_.begin()->first.first));
      }
      continue;
    }
    std::function<void()> function = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    // This also destroys the function before the lock is taken again.
    std::exchange(function, nullptr)();
    lock.lock();
  }
}

}  // namespace drover
