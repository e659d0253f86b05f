// The thread that makes the scheduler's steps durable. It writes all waiting
// steps to the store in one transaction, and only then sends their assignments,
// replies and events. So nobody sees a state that a crash could take back.
#pragma once

#include <condition_variable>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/base/mutex.h"
#include "server/master/core/core_context.h"
#include "server/master/core/stuck_log.h"

namespace drover {

// A step of the scheduler that is not durable yet.
struct PendingStep {
  void Fail(const absl::Status& error) const {
    for (const auto& [call, done] : callers) done(error);
  }

  Step step;
  absl::flat_hash_map<CallId, Done<Reply>> callers;
  DiskSpaceGuard::Reservation disk_space;
};

// Thread-safe.
class Committer {
 public:
  // After a failed commit, the scheduler holds changes that the store may lack.
  // The committer's thread replaces the scheduler by calling these functions.
  struct RecoveryHooks {
    // Destroys the scheduler. No step may be added after this has returned,
    // until `recover` succeeds. Calls are to get `error` meanwhile.
    std::function<void(const absl::Status& error)> discard;
    // Builds a scheduler from the store, and returns the head of its new epoch.
    // It is retried until it succeeds.
    std::function<absl::StatusOr<StoreHead>()> recover;
  };

  Committer(CoreContext& context, RecoveryHooks hooks)
      : context_(context), hooks_(std::move(hooks)) {}
  ~Committer() { Stop(); }

  // Starts the thread. `head` is the one that the scheduler was built from.
  void Start(const StoreHead& head);
  // Commits the steps that have been added, or gives up a recovery that is
  // under way, and joins the thread.
  void Stop();

  // Queues a step. Steps are committed in the order in which they are added.
  void Add(PendingStep step);

  // Returns statistics with only the committer's histograms filled in.
  MasterStatistics Statistics() const;

 private:
  void Run();
  // Waits for steps, and returns all that are queued. It returns none once the
  // committer is stopping. Meanwhile it flushes `stuck_log_` when that is due.
  std::vector<PendingStep> AwaitSteps();
  absl::Status Write(std::span<Commit* const> commits);
  // Sends out the effects of durable steps. An error means that an assignment
  // could not be read. The calls are answered and the events published even so.
  absl::Status SendEffects(std::vector<PendingStep>& steps,
                           std::span<Commit* const> commits);
  absl::Status SendToWorkers(const std::vector<PendingStep>& steps,
                             std::span<Commit* const> commits);
  // Fails the unanswered calls of `steps` and of all later steps, closes the
  // channels and replaces the scheduler.
  void RecoverFromFailure(const absl::Status& cause,
                          std::vector<PendingStep> steps);

  CoreContext& context_;
  const RecoveryHooks hooks_;
  // Only the committer's thread uses these two. `head_` is the store's head
  // after the last write.
  StoreHead head_;
  StuckLog stuck_log_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::vector<PendingStep> queue_ DROVER_GUARDED_BY(mutex_);
  bool stopping_ DROVER_GUARDED_BY(mutex_) = false;
  MasterStatistics statistics_ DROVER_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace drover
