#include "server/worker/session_drain.h"

#include <algorithm>

namespace drover::worker {

void SessionDrain::Begin(pool::TimePoint grace_ends) {
  grace_ends_ = std::min(grace_ends_, grace_ends);
  if (stage_ > Stage::kGrace) return;
  stage_ = Stage::kGrace;
  stage_ends_ = std::min(stage_ends_, grace_ends);
}

void SessionDrain::Advance(pool::TimePoint now) {
  // How long to wait for stopped attempts to end, in addition to `kill_grace`.
  constexpr std::chrono::seconds kExitTime{3};
  constexpr std::chrono::milliseconds kPollInterval{100};
  const auto done_waiting = [&] {
    return now >= stage_ends_ || owner_.OnlyStuckAttemptsLeft();
  };
  if (stage_ == Stage::kGrace && done_waiting()) {
    owner_.InterruptAll();
    stage_ = Stage::kStopping;
    stage_ends_ = now + options_.kill_grace + kExitTime;
  }
  if (stage_ == Stage::kStopping && done_waiting()) {
    if (owner_.LeavesCommandsRunning()) last_message_ = connection_.Ping();
    stage_ = Stage::kAwaitingAck;
    stage_ends_ = now + options_.goodbye_wait;
  }
  if (stage_ != Stage::kAwaitingAck) return;
  // The last of those commands may end while the worker waits.
  const bool comes_back = owner_.LeavesCommandsRunning();
  if (!comes_back) connection_.SayGoodbye();
  // Wait longer for reports to be acknowledged, while the grace and lease last.
  if (now >= stage_ends_ && now < grace_ends_ &&
      connection_.may_start_attempts() &&
      connection_.has_unacknowledged_reports()) {
    stage_ends_ = std::min(grace_ends_, now + kPollInterval);
  }
  acknowledged_ = comes_back ? connection_.acknowledged(last_message_)
                             : connection_.goodbye_acknowledged();
  if (acknowledged_ || now >= stage_ends_) {
    stage_ = Stage::kOver;
    stage_ends_ = pool::TimePoint::max();
  }
}

}  // namespace drover::worker
