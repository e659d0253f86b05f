// Counts a set of jobs by state, for the progress bar and the summary of
// `drover map` and `drover wait`.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "drover/v1/job.pb.h"

namespace drover::cli {

// Not thread-safe.
class JobCounts {
 public:
  void AddUnfinished(int64_t jobs) { total_ += jobs; }
  // Adds jobs that had completed before the counting began.
  void AddCompleted(int64_t jobs) {
    total_ += jobs;
    completed_ += jobs;
  }
  // Records a job's new state. A job must be reported as finished at most once.
  void Update(int64_t id, v1::Job::State state);

  int64_t total() const { return total_; }
  int64_t finished() const { return completed_ + failed_ + cancelled_; }
  int64_t stuck() const { return std::ssize(stuck_); }
  bool all_completed() const { return completed_ == total_; }

  // Returns a progress bar of at most `width` columns, such as "[#####-----]
  // 50/100  2 failed  12s, 12s left". `growing` means that more jobs may be
  // added, so the bar gives no estimate of the time left. `time_left` is the
  // server's estimate. Without it, the bar goes by the pace so far.
  std::string Bar(std::chrono::nanoseconds elapsed, bool growing, size_t width,
                  std::optional<std::chrono::nanoseconds> time_left = {}) const;
  // For example, "100 jobs in 24s: 98 completed, 2 failed".
  std::string Summary(std::chrono::nanoseconds elapsed) const;

 private:
  int64_t total_ = 0;
  int64_t completed_ = 0;
  int64_t failed_ = 0;
  int64_t cancelled_ = 0;
  std::set<int64_t> stuck_;
};

}  // namespace drover::cli
