// The scheduler at work: one thread steps it, and another makes the steps
// durable, as many at once as have piled up, and only then lets their effects
// out.
#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/master/core/attachments.h"
#include "server/master/core/call_context.h"
#include "server/master/core/disk_space_guard.h"
#include "server/master/core/store_health.h"
#include "server/master/core/switchboard.h"
#include "server/master/core/worker_requests.h"
#include "server/scheduler/scheduler.h"

namespace drover {

// Thread-safe.
class SchedulerLoop {
 public:
  SchedulerLoop(const CallContext& context, Switchboard& switchboard,
                WorkerRequests& worker_requests, Attachments& attachments,
                StoreHealth& health, SchedulerOptions options,
                std::shared_ptr<const Catalog> catalog);
  ~SchedulerLoop() { Stop(); }

  absl::Status Start();
  // Finishes what has arrived, and closes the channels.
  void Stop();

  // `input` is one that has a `call`. The reply comes when its effects are
  // durable. While the store hangs it is refused, and says what hangs.
  template <typename CallInput>
  void Call(CallInput input, Done<Reply> done) {
    if (absl::Status hang = health_.CheckHang(); !hang.ok())
      return done(std::move(hang));
    input.call = CallId(++last_call_);
    switchboard_.Post({std::move(input), std::move(done)});
  }

  // The same, for a thread that may block.
  template <typename CallInput>
  absl::StatusOr<Reply> CallAndWait(CallInput input) {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
    auto reply = promise->get_future();
    Call(std::move(input), [promise](absl::StatusOr<Reply> got) {
      promise->set_value(std::move(got));
    });
    return reply.get();
  }

  // Calls `look` with the scheduler, between two steps, so it must be quick. An
  // error while the store is failing.
  template <typename Function>
  absl::Status Look(Function look) const {
    const std::lock_guard lock(scheduler_mutex_);
    if (scheduler_ != nullptr) look(std::as_const(*scheduler_));
    return trouble_;
  }

  // The store's epoch when a scheduler was last made from it.
  Epoch epoch() const { return epoch_; }

  // None unless a worker holds an attempt of the job.
  std::optional<AttemptLocation> LocationOf(JobId job) const;
  // Passes the piece on if the attempt is running, and belongs to that
  // attachment. The worker asks again for a piece that is lost.
  void SendInput(const std::string& attachment, const v1::InputPiece& piece);

  // Master describes these two.
  void Reconfigure(Catalog catalog);
  void SetKeys(const Keyring& keys);
  std::shared_ptr<const Catalog> catalog() const;
  MasterStatistics Statistics() const;

  DiskSpaceGuard& disk_guard() { return disk_guard_; }

 private:
  // A step, and those who wait for its replies.
  struct StepResult {
    Step step;
    absl::flat_hash_map<CallId, Done<Reply>> callers;
    DiskSpaceGuard::Reservation room;
  };

  // Needs mutex_.
  void Adopt(Catalog catalog);

  void Loop();
  // Returns false if the input is not for the scheduler.
  bool Screen(Input& input);
  void PassOn(OpenChannel& channel, const v1::AttachmentNotice& notice);
  // Returns when to step again.
  std::optional<SteadyTime> StepOnce(std::vector<Input>& inputs,
                                     StepResult stride);
  void TakeOutput(input::FromWorker& from, std::vector<OutputChunk>& output);

  void CommitLoop();
  absl::Status Write(std::span<Commit* const> commits);
  absl::Status Release(std::vector<StepResult>& strides,
                       std::span<Commit* const> commits);
  void Rebuild(const absl::Status& cause, std::vector<StepResult> lost);
  absl::Status Install(bool same_process);

  const CallContext context_;
  Switchboard& switchboard_;
  WorkerRequests& worker_requests_;
  Attachments& attachments_;
  StoreHealth& health_;
  const SchedulerOptions options_;
  std::atomic<uint64_t> last_call_ = 0;
  std::atomic<Epoch> epoch_;
  DiskSpaceGuard disk_guard_{context_.store, switchboard_};

  mutable std::mutex scheduler_mutex_;
  std::unique_ptr<JobCounters> counters_;  // Guarded by scheduler_mutex_.
  std::unique_ptr<Scheduler>
      scheduler_;  // Guarded by scheduler_mutex_. Null unless trouble_ is OK.
  absl::Status trouble_;  // Guarded by scheduler_mutex_.

  // Taken after scheduler_mutex_, if both are.
  mutable std::mutex mutex_;
  std::condition_variable strode_;
  std::vector<StepResult> strides_;  // Guarded by mutex_.
  bool loop_ended_ = false;          // Guarded by mutex_.
  MasterStatistics
      statistics_;  // Guarded by mutex_. The committer's part only.
  std::shared_ptr<const Catalog> catalog_;  // Guarded by mutex_.

  // The committer's own.
  StoreHead head_;

  std::jthread loop_thread_;
  std::jthread committer_;
};

}  // namespace drover
