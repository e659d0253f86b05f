#include "server/master/core/executor.h"

#include <pthread.h>

#include "server/master/core/call.h"

namespace drover {

Executor::Executor(const char* name, int threads) {
  try {
    for (int i = 0; i < threads; ++i) {
      pthread_setname_np(
          threads_.emplace_back([this] { RunTasks(); }).native_handle(), name);
    }
  } catch (...) {
    // Without Stop, joining the threads that did start would block forever.
    Stop();
    throw;
  }
}

absl::Status Executor::Post(std::function<void()> task) {
  constexpr size_t kMaxTasks = 100'000;
  {
    const MutexLock lock(mutex_);
    if (stopped_) return ShuttingDown();
    if (tasks_.size() >= kMaxTasks) {
      return absl::UnavailableError(
          "the server is busy: 100,000 calls are waiting for the store");
    }
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
  return absl::OkStatus();
}

Executor::Alarm Executor::PostAfter(Duration delay,
                                    std::function<void()> task) {
  const MutexLock lock(mutex_);
  const Alarm alarm(Instant::Now().steady + delay, ++last_alarm_);
  if (stopped_) return alarm;
  if (alarms_.empty() || alarm < alarms_.begin()->first) changed_.notify_one();
  alarms_.emplace(alarm, std::move(task));
  return alarm;
}

void Executor::Cancel(const Alarm& alarm) {
  // Tasks are always destroyed without the lock, because destroying what they
  // capture may call back into the executor.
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

void Executor::RunTasks() {
  MutexLock lock(mutex_);
  while (!stopped_ || !tasks_.empty()) {
    // Each round moves one due alarm to the back of the queue, so that neither
    // alarms nor ordinary tasks starve.
    if (!stopped_ && !alarms_.empty() &&
        alarms_.begin()->first.first <= Instant::Now().steady) {
      tasks_.push_back(std::move(alarms_.extract(alarms_.begin()).mapped()));
    }
    if (tasks_.empty()) {
      if (alarms_.empty()) {
        changed_.wait(lock);
      } else {
        changed_.wait_until(lock, SteadyTime(alarms_.begin()->first.first));
      }
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

}  // namespace drover
