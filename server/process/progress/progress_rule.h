// The rule by which a job's activity is either progress or only the
// housekeeping of a program that waits. It does no I/O and reads no clock.
// docs/progress.md gives the rule for users.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "server/process/progress/activity.h"

namespace drover::process {

// Progress is an amount of work that is in proportion to the *window*, which is
// the job's `stall_after`. The rule adds up the work of the last window, and
// starts again from nothing each time that the sum is enough.
class ProgressRule {
 public:
  using Duration = std::chrono::nanoseconds;

  // `strictness` multiplies the amount of work that is needed.
  explicit ProgressRule(Duration window, int strictness = 1)
      : window_(window), strictness_(strictness) {}

  // Takes the next sample, and returns whether the job has now made progress.
  bool Add(const Activity& activity);

 private:
  // The work in one or more samples, after taking away what waking up costs.
  struct Work {
    Duration elapsed{0};
    Duration computing{0};
    // All CPU time of the threads, including that of their wake-ups.
    Duration threads_cpu{0};
    int64_t wakes = 0;
    // The wake-ups of the busiest thread that stayed in a wait for storage.
    int64_t storage_wakes = 0;
    int64_t written = 0;
    int64_t traffic = 0;
    int64_t read = 0;
    // These are as in Activity.
    Duration programs_cpu{0};
    IoCounts programs_io;
    int64_t programs_seen = 0;
    int64_t page_faults = 0;

    void Add(const Work& other);
  };

  static Work Measure(const Activity& activity);
  static void MeasureThread(const ThreadActivity& thread, Work& work);
  bool IsEnough(const Work& work, int64_t largest_repeat) const;

  const Duration window_;
  const int strictness_;
  // The samples since the last progress, newest first, and at most a window.
  std::deque<Work> samples_;
};

}  // namespace drover::process
