#pragma once

#include <chrono>
#include <optional>

#include "drover/pool/task.h"
#include "drover/v1/diagnosis.pb.h"

namespace drover::worker {

// What keeps a command from going on through no fault of its own.
enum class Blocker {
  kNone,
  // Its attached client has not read its output, has not yet supplied its
  // input, or is suspended.
  kReader,
  kInput,
  kSuspension,
  // The master has not taken output that is to be kept.
  kServer,
};

// Decides, tick by tick, whether one attempt is stuck, and when its progress
// must be sampled to know that in time. Pure logic. Every time is the attempt's
// running time, which leaves out suspensions of the worker.
class StuckRule {
 public:
  using Duration = pool::Duration;

  struct Limits {
    Duration stuck_after{};  // Zero is off.
    Duration stall_after{};  // Zero is off.
    Duration stop_within{};  // How long it may take to obey a stop.
  };

  struct Observation {
    Duration running_for{};
    Duration silent_for{};  // Since its last output or heartbeat.
    Blocker blocker = Blocker::kNone;
    bool stopping = false;
    // The answer to the last request for a sample, given once.
    std::optional<bool> made_progress;
  };

  // How things stand.
  struct State {
    // CAUSE_UNSPECIFIED: it is not stuck.
    v1::Diagnosis::Cause cause = v1::Diagnosis::CAUSE_UNSPECIFIED;
    Duration running_for{};
    Duration quiet_for{};
    Duration stopping_for{};
    Blocker blocker = Blocker::kNone;

    bool stuck() const { return cause != v1::Diagnosis::CAUSE_UNSPECIFIED; }
  };

  struct Decision {
    State stuck_state;
    bool take_sample = false;  // Never while one is unanswered.
    // Its client has held it up for so long that another job should have its
    // slot. That job may be the very reader that it waits for.
    bool yields_slot = false;
  };

  explicit StuckRule(const Limits& limits) : limits_(limits) {}

  Decision Evaluate(const Observation& seen);

 private:
  bool Stalled(Duration now) const;
  bool SampleIsDue(Duration now) const;

  const Limits limits_;
  v1::Diagnosis::Cause cause_ = v1::Diagnosis::CAUSE_UNSPECIFIED;
  Duration progressed_at_{};
  Duration evaluated_at_{};
  // When it was last held up and last not, and for how long in all.
  Duration blocked_at_{};
  Duration unblocked_at_{};
  Duration blocked_for_{};
  Duration sampled_at_{};
  bool sampling_ = false;
  std::optional<Duration> stopped_at_;
};

}  // namespace drover::worker
