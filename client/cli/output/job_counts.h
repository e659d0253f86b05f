// Counting a set of jobs, for a progress bar and a summary.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

#include "drover/v1/job.pb.h"

namespace drover::cli {

// Not thread-safe.
class JobCounts {
 public:
  void Expect(int64_t jobs) { total_ += jobs; }
  // For jobs that had completed before the counting began.
  void AddCompleted(int64_t jobs) {
    total_ += jobs;
    completed_ += jobs;
  }
  // Notes a job's new state. Each job must finish once at most.
  void Note(int64_t id, v1::Job::State state);

  int64_t total() const { return total_; }
  int64_t finished() const { return completed_ + failed_ + cancelled_; }
  int64_t stuck() const { return std::ssize(stuck_); }
  bool all_completed() const { return completed_ == total_; }

  // "[#####-----] 50/100  2 failed  1 stuck  12s, 12s left", within `width`.
  // While `growing`, the total is a lower bound and there is no estimate.
  std::string Bar(std::chrono::nanoseconds elapsed, bool growing,
                  size_t width) const;
  // "100 jobs in 24s: 98 completed, 2 failed".
  std::string Summary(std::chrono::nanoseconds elapsed) const;

 private:
  int64_t total_ = 0;
  int64_t completed_ = 0;
  int64_t failed_ = 0;
  int64_t cancelled_ = 0;
  std::set<int64_t> stuck_;
};

}  // namespace drover::cli
