// The thread that runs the scheduler. It takes all waiting inputs, runs one
// step with them, and hands the step to the Committer. It does not wait for the
// commit, so the scheduler runs ahead of the disk.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "client/base/mutex.h"
#include "server/master/core/attachments.h"
#include "server/master/core/committer.h"
#include "server/master/core/nested_waits.h"
#include "server/scheduler/scheduler.h"

namespace drover {

// Thread-safe.
class SchedulerLoop {
 public:
  SchedulerLoop(CoreContext& context, Attachments& attachments,
                NestedWaits& nested_waits)
      : context_(context),
        attachments_(attachments),
        nested_waits_(nested_waits) {}
  ~SchedulerLoop() { Stop(); }

  // Recovers the scheduler from the store, and starts the loop and the
  // committer.
  absl::Status Start();
  // Closes the input queue, steps and commits what is in it, and then closes
  // the workers' channels.
  void Stop();

  // Calls `visit` with the scheduler, whose state may not be durable yet. No
  // step runs meanwhile, so `visit` must be quick. Between a failed commit and
  // recovery there is no scheduler, and this returns the store's error instead.
  absl::Status VisitScheduler(auto visit) const {
    const MutexLock lock(mutex_);
    if (scheduler_ != nullptr) visit(std::as_const(*scheduler_));
    return store_error_;
  }

  // Like VisitScheduler, but returns the result of `read`, which is a function
  // of the scheduler or one of its methods.
  template <typename Function, typename... Args>
  auto ReadScheduler(Function read, const Args&... args) const
      -> absl::StatusOr<
          std::invoke_result_t<Function, const Scheduler&, const Args&...>> {
    const MutexLock lock(mutex_);
    if (scheduler_ == nullptr) return store_error_;
    return std::invoke(read, std::as_const(*scheduler_), args...);
  }

  // The epoch that began when the scheduler was last recovered.
  Epoch epoch() const { return epoch_; }

  // Returns nullopt unless a worker holds an attempt of the job.
  std::optional<AttemptLocation> LocationOf(JobId job) const;
  // Forwards a piece of standard input from an attached client to the worker.
  // The piece is dropped unless a worker holds its attempt and the job belongs
  // to `attachment`. A worker asks again for a piece that does not arrive.
  void ForwardStdin(const std::string& attachment, const v1::InputPiece& piece);

  MasterStatistics Statistics() const;

 private:
  void Run();
  // Does the work for an input that needs no step: checks a worker's message
  // against the protocol, and passes on the answers to WorkerRequests and the
  // notices for attached clients that it carries. Returns false if the input
  // must not reach the scheduler.
  bool Preprocess(Input& input);
  // Passes a worker's notice to the attached client, or tells the worker that
  // the attachment has ended.
  void ForwardNotice(OpenChannel& channel, const v1::AttachmentNotice& notice);
  // Runs one step and hands it to the committer. Returns the time at which the
  // scheduler wants to run again even if no input arrives.
  std::optional<SteadyTime> RunStep(std::vector<Input>& inputs,
                                    PendingStep pending);
  // Moves job output from a worker's message to `output`, because output goes
  // to the store without passing through the scheduler. Drops the output of
  // attempts that the worker no longer holds.
  void ExtractOutput(input::FromWorker& from, std::vector<OutputChunk>& output)
      DROVER_REQUIRES(mutex_);

  // These two are the committer's RecoveryHooks.
  void DiscardScheduler(const absl::Status& error);
  absl::StatusOr<StoreHead> Recover(bool same_process);

  CoreContext& context_;
  Attachments& attachments_;
  NestedWaits& nested_waits_;
  std::atomic<Epoch> epoch_;

  // The committer, the channels and the catalog are called with this held.
  mutable Mutex mutex_;
  std::unique_ptr<JobCounters> counters_ DROVER_GUARDED_BY(mutex_) =
      std::make_unique<JobCounters>();
  // Between a failed commit and recovery, the scheduler is null and
  // `store_error_` says why.
  std::unique_ptr<Scheduler> scheduler_ DROVER_GUARDED_BY(mutex_);
  absl::Status store_error_ DROVER_GUARDED_BY(mutex_);

  Committer committer_{
      context_,
      {.discard =
           [this](const absl::Status& error) { DiscardScheduler(error); },
       .recover = [this] { return Recover(/*same_process=*/true); }}};
  std::jthread thread_;
};

}  // namespace drover
