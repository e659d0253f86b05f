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
// The watchdog ticks every 20 ms.
constexpr Duration kThreeTicks = 60ms;
// An extension ends at most this many windows after the last progress.
constexpr int kMaxWindows = 12;

// Progress is dated by the sample that saw it, so a stall is detected late by
// at most one interval and three ticks. This keeps that within 100 ms or 5% of
// the threshold, whichever is more. A short threshold still gets four samples.
Duration SampleInterval(Duration threshold) {
  const Duration allowed = std::max<Duration>(100ms, threshold / 20);
  return std::min<Duration>(allowed - kThreeTicks, threshold / 4);
}

}  // namespace

void StuckRule::Resume(const State& earlier, Duration now) {
  cause_ = earlier.cause;
  blocked_for_ = earlier.blocked_for;
  evaluated_at_ = unblocked_at_ = now;
  awaits_first_sample_ = cause_ == v1::Diagnosis::STALLED;
  progressed_at_ =
      awaits_first_sample_ ? earlier.running_for - earlier.quiet_for : now;
}

StuckRule::Decision StuckRule::Evaluate(const Observation& seen) {
  const Duration now = seen.running_for;
  if (seen.reading) sampling_ = false;
  const bool blocked = seen.blocker != Blocker::kNone;
  const Duration since_last = now - std::exchange(evaluated_at_, now);
  (blocked ? blocked_at_ : unblocked_at_) = now;
  if (blocked) blocked_for_ += since_last;
  const bool worked = seen.reading && seen.reading->made_progress &&
                      !std::exchange(awaits_first_sample_, false);
  const Duration progressed_at =
      blocked || worked ? now : now - seen.silent_for;
  const bool progressed =
      progressed_at > progressed_at_ && (blocked || !seen.deadlocked);
  if (progressed) progressed_at_ = progressed_at;
  if (progressed || seen.deadlocked) {
    extended_by_ = Extension::kNone;
    extended_to_ = 0s;
    has_slept_ = false;
  }
  // Only its own progress revives a stalled attempt.
  if (seen.reading && !seen.deadlocked && cause_ != v1::Diagnosis::STALLED)
    Extend(*seen.reading, now);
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
  const bool blocked_by_client = blocked && seen.blocker != Blocker::kServer &&
                                 seen.blocker != Blocker::kOtherJobs;
  const Duration blocked_and_silent_for =
      std::min(now - unblocked_at_, seen.silent_for);
  // An extension matters only once the attempt has been quiet for a while.
  const bool nears_stall = cause_ == v1::Diagnosis::CAUSE_UNSPECIFIED &&
                           now - progressed_at_ >= limits_.stall_after / 3;
  return {.stuck_state = {.cause = cause_,
                          .running_for = now,
                          .quiet_for = now - progressed_at_,
                          .stopping_for = now - stopped_at_.value_or(now),
                          .blocked_for = blocked_for_,
                          .blocker = seen.blocker,
                          .repeats_output = seen.repeats_output,
                          .extended_by = extended_by_},
          .take_sample = take_sample,
          .look_for_reasons = nears_stall,
          .yields_slot = blocked_by_client && !stopped_at_ &&
                         blocked_and_silent_for >= kYieldSlotAfter};
}

void StuckRule::Extend(const process::Reading& reading, Duration now) {
  const Duration window = limits_.stall_after;
  // The window is capped so that the product cannot overflow.
  const Duration latest =
      progressed_at_ +
      std::min(window, Duration::max() / (2 * kMaxWindows)) * kMaxWindows;
  const auto extend = [&](Extension reason, Duration from) {
    extended_by_ = reason;
    extended_to_ = std::max(extended_to_, std::min(from + window, latest));
  };
  if (reading.awaited_work) extend(Extension::kAwaitedWork, now);

  if (!reading.sleep) return;
  // A loop that polls sleeps too. So a short sleep never counts, and one that
  // is shorter than the window counts only if it is the first.
  if (reading.sleep->length < (has_slept_ ? window : window / 2)) return;
  // A sleep that outlasts the longest extension would stall anyway. Its end may
  // be overestimated by the time between two samples, which is at most a
  // quarter of the window.
  if (reading.sleep->left > latest - now + window / 4) return;
  has_slept_ = true;
  extend(Extension::kSleep, now + reading.sleep->left);
}

Duration StuckRule::stall_time() const {
  return std::max(progressed_at_ + limits_.stall_after, extended_to_);
}

bool StuckRule::Stalled(Duration now) const {
  const Duration threshold = stall_time();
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
  // No sample is needed while new output or a heartbeat shows progress.
  const Duration quiet = now - progressed_at_;
  if (quiet < interval / 2) return false;
  const Duration confirm_at = stall_time() - kConfirmationLead;
  if (now >= confirm_at && sampled_at_ < confirm_at) return true;
  // Sample less often the longer that an attempt has been stalled.
  if (now > stall_time()) {
    interval = std::max(interval, std::min<Duration>(quiet / 20, 1s));
  }
  return now - sampled_at_ >= interval;
}

}  // namespace drover::worker
