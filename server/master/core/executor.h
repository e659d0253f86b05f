// A few threads that run the master's own short tasks, now or later.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "client/base/time.h"

namespace drover {

// Thread-safe.
class Executor {
 public:
  using Alarm = std::pair<SteadyTime, uint64_t>;

  Executor(const char* name, int threads);
  ~Executor() { Stop(); }

  // An error means that the task will not run: 100,000 are waiting, or the
  // executor has stopped.
  absl::Status Post(std::function<void()> task);

  // The task is dropped if the executor stops first.
  Alarm PostAfter(Duration delay, std::function<void()> task);
  void Cancel(const Alarm& alarm);

  // Runs what was posted for now, and ends the threads.
  void Stop();

 private:
  void RunTasks();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;        // Guarded by mutex_.
  std::map<Alarm, std::function<void()>> alarms_;  // Guarded by mutex_.
  uint64_t last_alarm_ = 0;                        // Guarded by mutex_.
  bool stopped_ = false;                           // Guarded by mutex_.
  std::vector<std::jthread> threads_;
};

}  // namespace drover
