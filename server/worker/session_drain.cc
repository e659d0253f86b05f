#include "server/worker/session_drain.h"

#include <algorithm>

#include "server/worker/master_session.h"

namespace drover::worker {

void SessionDrain::Begin(pool::TimePoint grace_ends) {
  grace_ends_ = std::min(grace_ends_, grace_ends);
  if (stage_ > Stage::kGrace) return;
  stage_ = Stage::kGrace;
  stage_ends_ = std::min(stage_ends_, grace_ends);
}

void SessionDrain::Advance(pool::TimePoint now, const WorkerOptions& options,
                           MasterSession& session) {
  // Beyond `kill_grace`, how long it waits for what it has stopped.
  constexpr std::chrono::seconds kExitTime{3};
  constexpr std::chrono::milliseconds kPollInterval{100};
  const auto settled = [&] {
    return now >= stage_ends_ || session.OnlyStuckAttemptsLeft();
  };
  if (stage_ == Stage::kGrace && settled()) {
    session.InterruptAll();
    stage_ = Stage::kStopping;
    stage_ends_ = now + options.kill_grace + kExitTime;
  }
  if (stage_ == Stage::kStopping && settled()) {
    session.connection().SayGoodbye();
    stage_ = Stage::kAwaitingAck;
    stage_ends_ = now + options.goodbye_wait;
  }
  if (stage_ == Stage::kAwaitingAck && now >= stage_ends_ &&
      now < grace_ends_ && session.connection().in_lease() &&
      session.connection().has_unacknowledged_reports()) {
    stage_ends_ = std::min(grace_ends_, now + kPollInterval);
  }
  if (stage_ == Stage::kAwaitingAck &&
      (session.connection().goodbye_acknowledged() || now >= stage_ends_)) {
    stage_ = Stage::kOver;
    stage_ends_ = pool::TimePoint::max();
  }
}

}  // namespace drover::worker
