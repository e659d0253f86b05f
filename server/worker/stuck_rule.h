// The rule by which a worker decides that an attempt is stuck: it has run too
// long, has made no progress, or has not ended after being told to stop.
#pragma once

#include <optional>

#include "drover/pool/task.h"
#include "drover/v1/diagnosis.pb.h"
#include "server/process/progress/reading.h"

namespace drover::worker {

// What blocks a command from outside. Time spent blocked does not count towards
// being stuck.
enum class Blocker {
  kNone,
  // The attached client has not read the output, has not yet supplied the
  // input, or is suspended.
  kReader,
  kInput,
  kSuspension,
  // The master has not taken output that is to be kept.
  kServer,
  // It waits for other jobs, and lends them its CPUs.
  kOtherJobs,
};

// Why an attempt without progress has been given more time than `stall_after`.
enum class Extension {
  kNone,
  kSleep,
  // A local server or a lock's holder that it waits for is working.
  kAwaitedWork,
};

// Decides at each tick whether one attempt is stuck, and when to sample its
// progress so as to know that in time. It does no I/O and reads no clock. All
// times are in the attempt's running time, which leaves out any time for which
// the worker was suspended.
class StuckRule {
 public:
  using Duration = pool::Duration;

  struct Limits {
    Duration stuck_after{};  // The limit on running time, or 0 for none.
    Duration stall_after{};  // The limit on time without progress, or 0.
    Duration stop_within{};  // The time allowed to end after a stop.
  };

  struct Observation {
    Duration running_for{};
    Duration silent_for{};  // The time since the last new output or heartbeat.
    bool repeats_output = false;
    Blocker blocker = Blocker::kNone;
    // It waits for jobs that cannot end, so nothing that it does is progress.
    bool deadlocked = false;
    bool stopping = false;
    // The result of a requested sample. Set only in the tick that receives it.
    std::optional<process::Reading> reading;
  };

  // Whether the attempt is stuck and why, with the times for a diagnosis.
  struct State {
    // CAUSE_UNSPECIFIED means that the attempt is not stuck.
    v1::Diagnosis::Cause cause = v1::Diagnosis::CAUSE_UNSPECIFIED;
    Duration running_for{};
    Duration quiet_for{};  // The time since the last progress of any kind.
    Duration stopping_for{};
    Duration blocked_for{};  // The total.
    Blocker blocker = Blocker::kNone;
    // The attempt's latest output only repeated what it had written before.
    bool repeats_output = false;
    Extension extended_by = Extension::kNone;

    bool stuck() const { return cause != v1::Diagnosis::CAUSE_UNSPECIFIED; }
  };

  struct Decision {
    State stuck_state;
    // The caller should sample progress. Not set while a sample is under way.
    bool take_sample = false;
    // That sample should also look for reasons to give the attempt more time.
    bool look_for_reasons = false;
    // The client has blocked the attempt for so long that another job should
    // have its slot. That job may be the very reader that the attempt is
    // waiting for.
    bool yields_slot = false;
  };

  explicit StuckRule(const Limits& limits) : limits_(limits) {}

  // Goes on from what an earlier process had found, at the running time `now`.
  // An attempt that had not stalled gets a whole window, as nobody has watched
  // it meanwhile.
  void Resume(const State& earlier, Duration now);

  void set_stuck_after(Duration limit) { limits_.stuck_after = limit; }

  Decision Evaluate(const Observation& seen);

 private:
  void Extend(const process::Reading& reading, Duration now);
  // When the attempt will have stalled, unless it makes progress.
  Duration stall_time() const;
  bool Stalled(Duration now) const;
  bool SampleIsDue(Duration now) const;

  Limits limits_;
  v1::Diagnosis::Cause cause_ = v1::Diagnosis::CAUSE_UNSPECIFIED;
  Duration progressed_at_{};
  // These three describe the extension since the last progress.
  Extension extended_by_ = Extension::kNone;
  Duration extended_to_{};
  bool has_slept_ = false;
  Duration evaluated_at_{};
  // The last tick at which the attempt was blocked, the last at which it was
  // not, and the total time blocked.
  Duration blocked_at_{};
  Duration unblocked_at_{};
  Duration blocked_for_{};
  Duration sampled_at_{};
  bool sampling_ = false;
  // A meter's first sample always shows progress, which must not revive a
  // stalled attempt that was taken over.
  bool awaits_first_sample_ = false;
  std::optional<Duration> stopped_at_;
};

}  // namespace drover::worker
