// A fixed-size thread pool that runs the master's internal tasks, at once or
// after a delay.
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
  // Identifies a delayed task: its due time and a serial number.
  using Alarm = std::pair<SteadyTime, uint64_t>;

  // `name` is the name of the threads, of at most 15 characters.
  Executor(const char* name, int threads);
  ~Executor() { Stop(); }

  // Queues a task. An error means that the task will not run, because 100,000
  // tasks are waiting or the executor has stopped.
  absl::Status Post(std::function<void()> task);

  // Runs a task after a delay. The task is dropped if the executor stops first.
  Alarm PostAfter(Duration delay, std::function<void()> task);
  // Drops a delayed task, unless it has already been queued to run.
  void Cancel(const Alarm& alarm);

  // Runs the queued tasks, joins the threads, and drops the delayed tasks.
  void Stop();

 private:
  void RunTasks();

  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ DROVER_GUARDED_BY(mutex_);
  std::map<Alarm, std::function<void()>> alarms_ DROVER_GUARDED_BY(mutex_);
  uint64_t last_alarm_ DROVER_GUARDED_BY(mutex_) = 0;
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace drover
