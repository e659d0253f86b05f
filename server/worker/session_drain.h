// The stages by which a worker stops working for one master.
#pragma once

#include <cstdint>

#include "drover/pool/task.h"
#include "server/worker/master_connection.h"
#include "server/worker/options.h"

namespace drover::worker {

// Drains the work of one master: waits up to the grace period for running
// attempts, stops the rest, then sends Goodbye. If reports are unacknowledged,
// it waits for the master for as long as both the grace period and the lease
// last. For a restart, it leaves the commands running, and if there are any it
// says no goodbye. Used only on the dispatcher thread.
class SessionDrain {
 public:
  // What a drain needs from the MasterSession that holds the attempts.
  class Owner {
   public:
    // Whether every remaining attempt is stuck and has nothing left to report,
    // or is to be left running.
    virtual bool OnlyStuckAttemptsLeft() const = 0;
    // Stops every attempt that is not to be left running, without reporting its
    // end, so its job runs again.
    virtual void InterruptAll() = 0;
    virtual bool LeavesCommandsRunning() const = 0;

   protected:
    ~Owner() = default;
  };

  SessionDrain(Owner& owner, MasterConnection& connection,
               const WorkerOptions& options)
      : owner_(owner), connection_(connection), options_(options) {}

  // Starts the drain. A later call can only shorten the grace period.
  void Begin(pool::TimePoint grace_ends);
  // Moves on to the next stage if the current one is complete or has timed out.
  void Advance(pool::TimePoint now);

  bool begun() const { return stage_ != Stage::kServing; }
  // Whether the goodbye has been acknowledged, or the wait for that has ended.
  bool over() const { return stage_ == Stage::kOver; }
  // Whether the master has all that the drain had to report.
  bool acknowledged() const { return acknowledged_; }
  pool::TimePoint next_deadline() const { return stage_ends_; }

 private:
  enum class Stage { kServing, kGrace, kStopping, kAwaitingAck, kOver };

  Owner& owner_;
  MasterConnection& connection_;
  const WorkerOptions& options_;
  // The message whose acknowledgement takes the place of a goodbye's.
  uint64_t last_message_ = 0;
  bool acknowledged_ = false;
  Stage stage_ = Stage::kServing;
  pool::TimePoint stage_ends_ = pool::TimePoint::max();
  pool::TimePoint grace_ends_ = pool::TimePoint::max();
};

}  // namespace drover::worker
