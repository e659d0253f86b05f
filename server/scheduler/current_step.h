// The step that the scheduler is running: its time, and its output so far.
#pragma once

#include <algorithm>
#include <utility>

#include "server/scheduler/step.h"

namespace drover {

class CurrentStep {
 public:
  CurrentStep(Instant now, ChangeId last_change)
      : now_(now), last_change_(last_change) {}

  void Begin(Instant now) { now_ = now; }
  Step Finish() { return std::exchange(step_, {}); }

  // The time does not advance during a step.
  const Instant& now() const { return now_; }
  // The id of the latest change, in this step or an earlier one.
  ChangeId last_change() const { return last_change_; }
  Commit& commit() { return step_.commit; }

  // Appends a change to the commit. The reference is valid until the next call.
  record::Change& AddChange() {
    record::Change& change = step_.commit.changes.emplace_back();
    change.set_id((++last_change_).value());
    change.set_time_us(ToMicros(now_.wall));
    return change;
  }
  void AddReply(Reply reply) { step_.replies.push_back(std::move(reply)); }
  WorkerUpdate& UpdateFor(ChannelId channel) {
    return step_.worker_updates[channel];
  }

  // Asks for another step no later than `time`. Every step must ask anew. A
  // wait for a wall time is capped, because the clock may be set meanwhile.
  void WakeAt(SteadyTime time) { WakeAfter(time - now_.steady); }
  void WakeAt(WallTime time) {
    WakeAfter(std::min<Duration>(time - now_.wall, std::chrono::seconds(10)));
  }

 private:
  void WakeAfter(Duration wait) {
    step_.wake_after = std::clamp(wait, Duration(0),
                                  step_.wake_after.value_or(Duration::max()));
  }

  Instant now_;
  ChangeId last_change_;
  Step step_;
};

}  // namespace drover
