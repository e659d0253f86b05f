// The rule for when WaitForAll and WaitForAny return. The master, Client and
// WorkManager all decide by it, so they give the same answers.
#pragma once

#include <cstdint>
#include <optional>

#include "drover/v1/work_manager.pb.h"

namespace drover {

// How many of a wait's jobs are in the states that can end the wait.
struct WaitCounts {
  // Counts jobs that are in `state`. A negative number takes them out again.
  void Add(v1::Job::State state, int64_t jobs = 1) {
    if (state == v1::Job::COMPLETED) completed += jobs;
    if (state == v1::Job::FAILED || state == v1::Job::CANCELLED)
      unsuccessful += jobs;
    if (state == v1::Job::STUCK) stuck += jobs;
  }

  int64_t finished() const { return completed + unsuccessful; }
  bool all_finished() const { return finished() == total; }

  // The number of jobs in the wait. Add does not change it.
  int64_t total = 0;
  int64_t completed = 0;
  int64_t unsuccessful = 0;
  int64_t stuck = 0;
};

struct WaitRule {
  // Returns why the wait is over, or nothing if it should go on. The caller
  // handles the timeout, which applies only if there is no other reason.
  std::optional<v1::Wait::Reason> ReasonToReturn(const WaitCounts& jobs) const {
    if (return_on_failure && jobs.unsuccessful > 0) return v1::Wait::FAILURE;
    if (jobs.all_finished() || (any && jobs.finished() > 0))
      return v1::Wait::FINISHED;
    if (return_on_stuck && jobs.stuck > 0) return v1::Wait::STUCK;
    return std::nullopt;
  }

  // True for WaitForAny, and false for WaitForAll.
  bool any = false;
  bool return_on_stuck = false;
  bool return_on_failure = false;
};

}  // namespace drover
