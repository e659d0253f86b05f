#pragma once

#include "drover/pool/task.h"
#include "server/worker/options.h"

namespace drover::worker {

class MasterSession;

// A worker's leaving of one master: running attempts get a grace, the rest are
// stopped, and then it says goodbye. A master that is away and is owed results
// is waited for, within the grace and the lease. For the dispatcher's thread
// alone.
class SessionDrain {
 public:
  // Begins it, or brings the end of its grace forward.
  void Begin(pool::TimePoint grace_ends);
  void Advance(pool::TimePoint now, const WorkerOptions& options,
               MasterSession& session);

  bool begun() const { return stage_ != Stage::kServing; }
  // The goodbye has been acknowledged, or given up on.
  bool over() const { return stage_ == Stage::kOver; }
  pool::TimePoint next_deadline() const { return stage_ends_; }

 private:
  enum class Stage { kServing, kGrace, kStopping, kAwaitingAck, kOver };

  Stage stage_ = Stage::kServing;
  pool::TimePoint stage_ends_ = pool::TimePoint::max();
  pool::TimePoint grace_ends_ = pool::TimePoint::max();
};

}  // namespace drover::worker
