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
                           MasterSession& caseload) {
  // Beyond `kill_grace`, how long it waits for what it has stopped.
  constexpr std::chrono::seconds kTimeToDie{3};
  constexpr std::chrono::milliseconds kBetweenLooks{100};
  const auto settled = [&] { return now >= stage_ends_ || caseload.settled(); };
  if (stage_ == Stage::kGrace && settled()) {
    caseload.InterruptAll();
    stage_ = Stage::kStopping;
    stage_ends_ = now + options.kill_grace + kTimeToDie;
  }
  if (stage_ == Stage::kStopping && settled()) {
    caseload.link().SayGoodbye();
    stage_ = Stage::kParting;
    stage_ends_ = now + options.goodbye_wait;
  }
  if (stage_ == Stage::kParting && now >= stage_ends_ && now < grace_ends_ &&
      caseload.link().in_lease() && caseload.link().owes_reports()) {
    stage_ends_ = std::min(grace_ends_, now + kBetweenLooks);
  }
  if (stage_ == Stage::kParting &&
      (caseload.link().parted() || now >= stage_ends_)) {
    stage_ = Stage::kOver;
    stage_ends_ = pool::TimePoint::max();
  }
}

}  // namespace drover::worker
