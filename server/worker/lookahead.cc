#include "server/worker/lookahead.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace drover::worker {
namespace {

// When the mean is updated, its old value counts as this many jobs at most.
constexpr int64_t kMaxMeanWeight = 4;
// Each ended attempt allows this many more ahead, so that a single quick job
// does not bring in a long queue.
constexpr int64_t kAheadPerEnd = 4;

}  // namespace

bool Lookahead::Update(pool::TimePoint now, int slots, int waiting) {
  const int64_t ends = std::exchange(new_ends_, 0);
  if (ends > 0) {
    const int64_t weight = std::min(ends_, kMaxMeanWeight);
    mean_run_time_ =
        (mean_run_time_ * weight + std::exchange(new_run_time_, {})) /
        (weight + ends);
    ends_ += ends;
  }
  // The nanosecond avoids a division by zero.
  const double per_slot =
      std::floor(kWorkPerSlot / (mean_run_time_ + std::chrono::nanoseconds(1)));
  const auto most =
      static_cast<double>(std::min<int64_t>(kMaxAhead, kAheadPerEnd * ends_));
  // Round down to a power of two, so that the credit seldom changes.
  ahead_ = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::min(per_slot * slots, most))));

  if (wait_) wait_->ends += ends;
  if (waiting <= 0) {
    wait_.reset();
  } else if (!wait_ || wait_->ends >= wait_->waiting) {
    // A new period begins once as many attempts have ended as were waiting at
    // the start of the last one.
    wait_ = {.since = now, .waiting = waiting};
  } else if (now >= next_update()) {
    // Keep a queue of quick jobs that is moving. On a busy machine they are
    // slow to start, but they would do no better elsewhere.
    const bool clears_soon = mean_run_time_ * waiting < kMaxWait * slots;
    if (wait_->ends > 0 && clears_soon) {
      wait_ = {.since = now, .waiting = waiting};
      return false;
    }
    *this = Lookahead();
    return true;
  }
  return false;
}

pool::TimePoint Lookahead::next_update() const {
  return wait_ ? wait_->since + kMaxWait : pool::TimePoint::max();
}

}  // namespace drover::worker
