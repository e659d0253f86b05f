// Follows one thread's counters from sample to sample.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "server/process/progress/activity.h"
#include "server/process/progress/descriptors.h"
#include "server/process/progress/reading.h"
#include "server/process/progress/thread_wait.h"

namespace drover::process {

// In every method, `folder` is the thread's folder in /proc. The counters begin
// at 0, so the first sample covers the thread's whole life.
class ThreadTracker {
 public:
  using Clock = std::chrono::steady_clock;

  // Whether the thread may have run since it was last sampled. This is cheap.
  bool MayHaveRun(const std::string& folder) const;

  // Returns what the thread did since it was last sampled, or nullopt if it has
  // gone. `descriptors` are those of its process.
  std::optional<ThreadActivity> Sample(const std::string& folder,
                                       const Descriptors& descriptors);

  // These describe the thread as of its last sample.
  const std::string& name() const { return name_; }
  bool runnable() const { return state_ == 'R'; }
  const ThreadWait& wait() const { return wait_; }
  std::optional<Sleep> sleep() const;

 private:
  // Estimates how many of `wakes` were for a message on a UDP or Unix socket.
  int64_t CountMessages(const std::string& folder,
                        const Descriptors& descriptors, int64_t wakes,
                        Clock::duration elapsed);
  bool on_storage() const {
    return state_ == 'D' || wait_.kind == ThreadWait::Kind::kStorage;
  }

  std::string name_;
  char state_ = '?';
  std::chrono::nanoseconds cpu_{0};
  int64_t sleeps_ = 0;  // Voluntary context switches.
  IoCounts io_;
  ThreadWait wait_;
  Clock::time_point sampled_at_ = Clock::now();
  // How many of its next wake-ups can be put down to timeouts.
  double timeouts_due_ = 0;
  std::optional<int64_t> datagrams_sent_;
};

}  // namespace drover::process
