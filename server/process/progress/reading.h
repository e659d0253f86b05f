// The result of one sample of a job's progress.
#pragma once

#include <chrono>
#include <optional>

namespace drover::process {

// A sleep that is known to end.
struct Sleep {
  std::chrono::nanoseconds length{0};
  std::chrono::nanoseconds left{0};
};

struct Reading {
  bool made_progress = false;

  // The fields below are reasons to give a job without progress more time.

  // A local server or a lock's holder that it waits for has made progress.
  bool awaited_work = false;
  // Set if the job does nothing but sleep.
  std::optional<Sleep> sleep;
};

}  // namespace drover::process
