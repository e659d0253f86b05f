#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "drover/pool/task.h"

namespace drover::worker {

// Decides how much work a worker asks for beyond its slots, and when it gives
// that work back. Pure logic.
class Lookahead {
 public:
  static constexpr std::chrono::milliseconds kWorkPerSlot{50};
  static constexpr std::chrono::milliseconds kMaxWait{100};
  static constexpr int kMaxAhead = 16'384;

  void RecordEnd(pool::Duration run_time) {
    ++new_ends_;
    new_run_time_ += run_time;
  }

  // Takes in the ends recorded since the last call. `waiting` attempts have no
  // slot. True if they should be returned; ahead() is then 0.
  bool Update(pool::TimePoint now, int slots, int waiting);

  // Credit.ahead.
  int ahead() const { return ahead_; }
  // When Update must be called again, if nothing happens before.
  pool::TimePoint next_update() const;

 private:
  // A stretch of time throughout which some attempt has had no slot.
  struct Wait {
    pool::TimePoint since;
    int64_t ends = 0;
    int waiting = 0;  // At its start.
  };

  int ahead_ = 0;
  int64_t new_ends_ = 0;
  pool::Duration new_run_time_{};
  int64_t ends_ = 0;  // Since work was last returned.
  std::chrono::duration<double> mean_run_time_{};
  std::optional<Wait> wait_;
};

}  // namespace drover::worker
