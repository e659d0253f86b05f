// A fixed-size thread pool that runs the master's internal functions, at once
// or after a delay.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "client/base/mutex.h"
#include "client/base/time.h"

namespace drover {

// Thread-safe.
class Executor {
 public:
  // Identifies a delayed function: its due time and a serial number.
  using Alarm = std::pair<SteadyTime, uint64_t>;

  // `name` is the name of the threads, of at most 15 characters.
  Executor(const char* name, int threads);
  ~Executor() { Stop(); }

  // Queues a function. An error means that the function will not run, because
  // 100,000 functions are waiting or the executor has stopped.
  absl::Status Post(std::function<void()> function);

  // Runs a function after a delay. The function is dropped if the executor
  // stops first.
  Alarm PostAfter(Duration delay, std::function<void()> function);
  // Drops a delayed function, unless it has already been queued to run.
  void Cancel(const Alarm& alarm);

  // Runs the queued functions, joins the threads, and drops the delayed
  // functions.
  void Stop();

 private:
  void RunQueued();

  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_ DROVER_GUARDED_BY(mutex_);
  std::map<Alarm, std::function<void()>> alarms_ DROVER_GUARDED_BY(mutex_);
  uint64_t last_alarm_ DROVER_GUARDED_BY(mutex_) = 0;
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace drover
