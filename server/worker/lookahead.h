// When jobs are quick, a worker asks for more of them than it has slots, so
// that no slot waits for a round trip to the master.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "drover/pool/task.h"

namespace drover::worker {

// Decides how many attempts to ask for beyond the slots, from their mean
// running time, and when to return queued attempts that are not getting a slot.
// It does no I/O and reads no clock.
class Lookahead {
 public:
  // The aim is to have this much work queued for each slot.
  static constexpr std::chrono::milliseconds kWorkPerSlot{50};
  // How long attempts may wait for a slot before they can be returned.
  static constexpr std::chrono::milliseconds kMaxWait{100};
  static constexpr int kMaxAhead = 16'384;

  void RecordEnd(pool::Duration run_time) {
    ++new_ends_;
    new_run_time_ += run_time;
  }

  // Recomputes ahead() with the ends recorded since the last call. `waiting` is
  // how many slots the attempts lack. Returns true if those that wait should be
  // returned to the master, in which case ahead() is 0.
  bool Update(pool::TimePoint now, int slots, int waiting);

  // The value for Credit.ahead.
  int ahead() const { return ahead_; }
  // When Update must next be called, at the latest.
  pool::TimePoint next_update() const;

 private:
  // A period throughout which some attempt has had no slot.
  struct Wait {
    pool::TimePoint since;
    int64_t ends = 0;
    int waiting = 0;  // How many had no slot at its start.
  };

  int ahead_ = 0;
  int64_t new_ends_ = 0;  // How many attempts have ended since the last Update.
  pool::Duration new_run_time_{};
  int64_t ends_ = 0;  // Counted since attempts were last returned.
  std::chrono::duration<double> mean_run_time_{};
  std::optional<Wait> wait_;
};

}  // namespace drover::worker
