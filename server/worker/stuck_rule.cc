#include "server/worker/stuck_rule.h"

#include <algorithm>
#include <utility>

namespace drover::worker {
namespace {

using namespace std::chrono_literals;
using Duration = StuckRule::Duration;

// The sample that confirms a stall is taken this long before the threshold, so
// that its result is ready when the threshold is reached.
constexpr Duration kConfirmationLead = 25ms;
// If a sample has hung for this long, a stall is declared without it.
constexpr Duration kSampleTimeout = 2s;
constexpr Duration kYieldSlotAfter = 5s;
constexpr Duration kThreeTicks = 60ms;

// Progress is dated by the sample that saw it, so a stall is detected late by
// at most one interval and three ticks. This keeps that within 100 ms or 5% of
// the threshold, whichever is more. A short threshold still gets four samples.
Duration SampleInterval(Duration threshold) {
  const Duration allowed = std::max<Duration>(100ms, threshold / 20);
  return std::min<Duration>(allowed - kThreeTicks, threshold / 4);
}

}  // namespace

StuckRule::Decision StuckRule::Evaluate(const Observation& seen) {
  const Duration now = seen.running_for;
  if (seen.made_progress.has_value()) sampling_ = false;
  const bool blocked = seen.blocker != Blocker::kNone;
  const Duration since_last = now - std::exchange(evaluated_at_, now);
  (blocked ? blocked_at_ : unblocked_at_) = now;
  if (blocked) blocked_for_ += since_last;
  progressed_at_ = blocked || seen.made_progress.value_or(false)
                       ? now
                       : std::max(progressed_at_, now - seen.silent_for);
  if (seen.stopping && !stopped_at_) stopped_at_ = now;

  if (stopped_at_) {
    // Activity while stopping is not progress: a stuck attempt stays stuck.
    if (now - std::max(*stopped_at_, blocked_at_) > limits_.stop_within) {
      cause_ = v1::Diagnosis::UNSTOPPABLE;
    }
  } else if (limits_.stuck_after > 0s &&
             now - blocked_for_ >= limits_.stuck_after) {
    cause_ = v1::Diagnosis::OVERDUE;
  } else {
    cause_ = Stalled(now) ? v1::Diagnosis::STALLED
                          : v1::Diagnosis::CAUSE_UNSPECIFIED;
  }

  const bool take_sample = SampleIsDue(now);
  if (take_sample) {
    sampling_ = true;
    sampled_at_ = now;
  }
  const bool blocked_by_client = blocked && seen.blocker != Blocker::kServer;
  const Duration blocked_and_silent_for =
      std::min(now - unblocked_at_, seen.silent_for);
  return {.stuck_state = {.cause = cause_,
                          .running_for = now,
                          .quiet_for = now - progressed_at_,
                          .stopping_for = now - stopped_at_.value_or(now),
                          .blocker = seen.blocker},
          .take_sample = take_sample,
          .yields_slot = blocked_by_client && !stopped_at_ &&
                         blocked_and_silent_for >= kYieldSlotAfter};
}

bool StuckRule::Stalled(Duration now) const {
  const Duration threshold = progressed_at_ + limits_.stall_after;
  if (limits_.stall_after == 0s || now < threshold) return false;
  if (cause_ == v1::Diagnosis::STALLED) return true;
  // A new stall must be confirmed by a sample from about the threshold or
  // later.
  if (sampling_) return now - sampled_at_ >= kSampleTimeout;
  return sampled_at_ > progressed_at_ &&
         sampled_at_ >= threshold - kConfirmationLead;
}

bool StuckRule::SampleIsDue(Duration now) const {
  if (limits_.stall_after == 0s || sampling_ || stopped_at_) return false;
  Duration interval = SampleInterval(limits_.stall_after);
  // No sample is needed while recent output or a heartbeat shows progress.
  const Duration quiet = now - progressed_at_;
  if (quiet < interval / 2) return false;
  const Duration confirm_at =
      progressed_at_ + limits_.stall_after - kConfirmationLead;
  if (now >= confirm_at && sampled_at_ < confirm_at) return true;
  // Sample less often the longer that an attempt has been stalled.
  if (quiet > limits_.stall_after) {
    interval = std::max(interval, std::min<Duration>(quiet / 20, 1s));
  }
  return now - sampled_at_ >= interval;
}

}  // namespace drover::worker
