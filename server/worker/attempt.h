#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "client/base/mutex.h"
#include "drover/pool.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/model/ids.h"
#include "server/process/execution.h"
#include "server/process/launch/lease.h"
#include "server/process/progress/meter.h"
#include "server/worker/client_input.h"
#include "server/worker/mailbox.h"
#include "server/worker/options.h"
#include "server/worker/output_spool.h"
#include "server/worker/stuck_rule.h"
#include "server/worker/task_registry.h"

namespace drover::worker {

// What attempts need of their worker. They share it, as a hung one outlives
// the worker.
struct Services {
  explicit Services(WorkerOptions worker_options);

  pool::TimePoint Now() const;

  const WorkerOptions options;
  Mailbox mailbox;
  // For whatever may hang but is not a job: samples, diagnoses, and handlers'
  // stop callbacks.
  pool::Pool diagnosis_pool;
  // Requested once the process has been signalled to stop.
  std::stop_source stop_signal;
};

// Where a batch of attempts came from, and what they run under.
struct Origin {
  std::shared_ptr<Services> services;
  std::shared_ptr<const TaskRegistry> registry;
  size_t session_number = 0;  // The dispatcher's number for it.
  std::shared_ptr<const process::Lease> lease;  // Null if it gives none.
};

// A job id and a ticket.
using AttemptKey = std::pair<JobId, uint32_t>;

// One assignment, from the pool's queue to its result. It runs on a slot, is
// judged on the watchdog, and announces each change to the mailbox. Its public
// methods are thread-safe and, Diagnose aside, never block.
class Attempt final : public pool::Task, public Mailbox::Entry {
 public:
  // What the watchdog decided.
  struct StuckChange {
    pool::Change change;
    bool detached;
    StuckRule::State stuck_state;
  };

  Attempt(std::shared_ptr<const Origin> origin, v1::Assignment&& assignment);

  AttemptKey key() const { return {job_id(), assignment_.ticket()}; }
  JobId job_id() const { return JobId(assignment_.job_id()); }
  const v1::Assignment& assignment() const { return assignment_; }
  size_t session_number() const { return origin_->session_number; }
  std::string Describe() const override { return DescribeWork(assignment_); }

  // These four are for an attempt that could not be withdrawn.
  // `signal` is what a command gets in place of SIGTERM, or 0.
  void StopForMaster(int signal);
  // These two do nothing to one that is already stopping.
  void Interrupt();
  void LoseLease();
  // SIGKILL at once, and its output is dropped.
  void Abandon();

  void ApplyClientUpdate(v1::ClientUpdate& update);

  bool started() const { return started_; }
  // Every verdict and all output come before this turns true.
  bool ended() const { return ended_; }
  // Whether, before it ended, a master's stop reached it; or only Interrupt.
  bool stopped_by_master() const { return (stops_ & kByMaster) != 0; }
  bool interrupted() const {
    return (stops_ & (kByMaster | kByDrain)) == kByDrain;
  }

  // Null for a handler.
  OutputSpool* output() const { return output_.get(); }
  // The oldest that has not been taken.
  std::optional<StuckChange> TakeStuckChange();
  // True once each time that progress() should be reported.
  bool TakeProgressDue();
  std::optional<v1::Progress> progress() const;
  // Those that are due to be sent to its attached client.
  std::vector<v1::AttachmentNotice> TakeNotices();
  // As of the watchdog's last look.
  StuckRule::State stuck_state() const;
  // Both require ended(). The result can be taken once.
  pool::Duration run_time() const { return run_time_; }
  std::unique_ptr<v1::Result> TakeResult() { return std::move(result_); }

  // Looks at what it is waiting on. Requires started(), and may hang.
  process::Diagnosis Diagnose();

 private:
  class HandlerContext;

  // What only an attempt needs that lives to see a tick.
  struct WatchState {
    enum class Sample { kNone, kProgress, kNoProgress };

    WatchState(const StuckRule::Limits& limits, pid_t thread)
        : rule(limits), thread_meter(thread) {}

    StuckRule rule;
    pool::Duration next_progress_report{};
    pool::Duration next_notices{};
    // The meters belong to the one sample that is under way.
    process::TreeMeter tree_meter;
    process::ThreadMeter thread_meter;
    std::atomic<Sample> sample{Sample::kNone};
  };

  // The bits of stops_.
  static constexpr uint8_t kByMaster = 1;
  static constexpr uint8_t kByTimeout = 2;
  static constexpr uint8_t kByDrain = 4;
  static constexpr uint8_t kByLease = 8;
  static constexpr uint8_t kByLostInput = 16;
  static constexpr uint8_t kTooLateToStop = 32;

  // On the slot.
  void Run(pool::Context& context) override;
  void RunHandler(pool::Context& context);
  void RunCommand(pool::Context& context);
  process::CommandResult Launch(const process::Command& command,
                                pool::Context& context);
  bool DiedOfStopSignal(const process::CommandResult& command_result) const;
  void SetProgress(std::optional<double> fraction, std::string_view note);
  void OnEnd(const pool::Outcome& command_result) override;

  // On the watchdog.
  std::optional<bool> IsStuck(const pool::Activity& activity) override;
  void OnChange(pool::Change change, const pool::Activity& activity) override;
  void RequestSample();
  void PollStreams(pool::Duration now);
  Blocker blocker() const;

  std::unique_ptr<ClientInput> MakeInput();
  void StopUnlessStopping(uint8_t why);
  void DeliverStop(int signal = 0);
  void NotifyChanged(Mailbox::Urgency urgency);
  Services& services() const { return *origin_->services; }

  const std::shared_ptr<const Origin> origin_;
  const v1::Assignment assignment_;
  const Handler* const handler_;
  const std::unique_ptr<OutputSpool> output_;
  // Null unless its attached client supplies its input.
  const std::unique_ptr<ClientInput> input_;
  process::Execution execution_;

  pid_t thread_ = 0;  // Set before started_.
  std::atomic<bool> started_{false};
  std::atomic<bool> ended_{false};
  std::atomic<uint8_t> stops_{0};
  std::atomic<bool> stop_undelivered_{false};
  std::atomic<bool> has_stuck_changes_{false};
  std::atomic<bool> progress_changed_{false};
  std::atomic<bool> progress_due_{false};
  std::atomic<bool> notices_due_{false};
  std::atomic<uint8_t> diagnoses_running_{0};

  // The slot's until ended_.
  std::unique_ptr<v1::Result> result_;
  pool::Duration run_time_{};

  std::unique_ptr<WatchState> watch_;  // Made and used by the watchdog.

  mutable Mutex mutex_;
  std::vector<StuckChange> stuck_changes_ DROVER_GUARDED_BY(mutex_);
  StuckRule::State stuck_state_ DROVER_GUARDED_BY(mutex_);
  std::unique_ptr<v1::Progress> progress_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
