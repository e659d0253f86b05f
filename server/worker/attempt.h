// An Attempt runs one assignment from a master, either a command or a C++
// handler, as a task on the worker's pool.
#pragma once

#include <sys/types.h>

#include <array>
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
#include "server/process/launch/takeover.h"
#include "server/process/progress/meter.h"
#include "server/process/progress/output_novelty.h"
#include "server/worker/allotment.h"
#include "server/worker/client_input.h"
#include "server/worker/known_suspects.h"
#include "server/worker/mailbox.h"
#include "server/worker/memory_watch.h"
#include "server/worker/options.h"
#include "server/worker/output_spool.h"
#include "server/worker/places.h"
#include "server/worker/stuck_rule.h"
#include "server/worker/task_registry.h"

namespace drover::worker {

// The parts of a worker that attempts use. Attempts share ownership of them,
// because a hung attempt can outlive the worker.
struct SharedParts {
  explicit SharedParts(WorkerOptions worker_options);

  pool::TimePoint Now() const;

  const WorkerOptions options;
  Mailbox mailbox;
  // Runs work that can hang but is not a job: progress samples, diagnoses, and
  // handlers' stop callbacks.
  pool::Pool diagnosis_pool;
  MemoryControl memory{options.launcher != nullptr, diagnosis_pool};
  // A stop is requested here once the process has received a stop signal.
  std::stop_source stop_signal;
};

// What the attempts that arrived in one message from a master have in common.
struct AssignmentContext {
  std::shared_ptr<SharedParts> shared;
  std::shared_ptr<const TaskRegistry> registry;
  size_t session_number = 0;  // Identifies the MasterSession.
  // Null if the master gives no lease.
  std::shared_ptr<const process::Lease> lease;
  std::shared_ptr<const KnownSuspects> suspects;
  std::string instance;        // See Hello.instance.
  std::string server_address;  // See WorkerOptions::server_address.
  // See KeptAttempt for these two.
  std::string master;
  uint32_t replica_set = 0;
  std::shared_ptr<const std::atomic<bool>> master_is_connected;
};

using AttemptKey = std::pair<JobId, uint32_t>;  // A job id and a ticket.

// One run of a job, from the pool's queue to its result. Three threads use it:
// a slot's thread runs the job, the watchdog (the pool's watcher thread)
// decides whether it is stuck, and the dispatcher thread reports to the master.
// The attempt notifies the Mailbox whenever it has something to report.
//
// The public methods are thread-safe, and only Diagnose can block.
class Attempt final : public pool::Task, public Mailbox::Entry {
 public:
  // A change in whether the attempt is stuck, as the watchdog saw it.
  struct StuckChange {
    pool::Change change;
    bool detached;  // The attempt's thread is in limbo.
    StuckRule::State stuck_state;
  };

  Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
          v1::Assignment&& assignment, Allotment allotment);
  // Goes on with a command that an earlier process has started.
  Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
          v1::Assignment&& assignment, Allotment allotment,
          process::KeptCommand kept);
  // How such an attempt enters the pool, if it had this slot.
  pool::Resumption ResumptionIn(size_t slot) const;

  AttemptKey key() const { return {job_id(), assignment_.ticket()}; }
  JobId job_id() const { return JobId(assignment_.job_id()); }
  const v1::Assignment& assignment() const { return assignment_; }
  const Allotment& allotment() const { return allotment_; }
  size_t session_number() const { return assignment_context_->session_number; }
  std::string Describe() const override { return DescribeWork(assignment_); }

  // The next four methods are for an attempt that has left the pool's queue.

  // Stops the attempt at the master's request. A command gets `signal`, or
  // SIGTERM if that is 0.
  void StopForMaster(int signal);
  // Stops the attempt for a drain, unless it is already stopping.
  void Interrupt() { StopUnlessStopping(kByDrain); }
  // Stops the attempt as the lease has run out, unless it is already stopping.
  void LoseLease() { StopUnlessStopping(kByLease); }
  // Kills a command at once and drops its output. Used when the session ends.
  void Abandon();

  // The command's helper, which is null until the command starts.
  std::shared_ptr<const process::Helper> helper() const;
  // Whether the attempt is a command that would outlive this process.
  bool kept() const;
  // Tells the process that takes such a command over that this one did not
  // crash, and that the master has all of its reports.
  void MarkHandedOver();

  void ApplyClientUpdate(v1::ClientUpdate& update);
  void SetStuckAfter(int64_t milliseconds) { stuck_after_ms_ = milliseconds; }
  // See Lending in worker_channel.proto.
  void SetLending(const v1::Lending& change) {
    lending_ = change.lending();
    deadlocked_ = change.deadlocked();
  }
  bool lending() const { return lending_; }

  bool started() const { return start_ == Start::kStarted; }
  // The suspect that the job names, if the attempt has ended without starting
  // for that reason.
  const std::string& held_back_by() const { return held_back_by_; }
  // Once this is true, no more stuck changes or output will be added.
  bool ended() const { return ended_; }
  // Whether StopForMaster was called before the attempt ended.
  bool stopped_by_master() const { return (stops_ & kByMaster) != 0; }
  // Whether a drain stopped the attempt, and the master did not.
  bool interrupted() const {
    return (stops_ & (kByMaster | kByDrain)) == kByDrain;
  }

  // The command's output, or null for a handler.
  OutputSpool* output() const { return output_.get(); }
  const MemoryWatch& memory() const { return memory_; }
  // Removes and returns the oldest change that has not been reported.
  std::optional<StuckChange> TakeStuckChange();
  // Returns true once each time that progress() should be reported.
  bool TakeProgressDue();
  std::optional<v1::Progress> progress() const;
  // Returns the notices that are due to be sent to the attached client.
  std::vector<v1::AttachmentNotice> TakeNotices();
  // The state as of the watchdog's last tick.
  StuckRule::State stuck_state() const;
  // These two require ended(). The result can be taken only once.
  pool::Duration run_time() const { return run_time_; }
  std::unique_ptr<v1::Result> TakeResult() { return std::move(result_); }

  // Finds out what the attempt is waiting on. Requires started(), and may hang.
  process::Diagnosis Diagnose(process::Depth depth);
  // Returns the suspect for what Diagnose has found, or an empty string.
  std::string SuspectFor(const v1::HangCause& cause) const;

 private:
  class HandlerContext;

  Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
          v1::Assignment&& assignment, Allotment allotment, bool is_taken_over);

  // The watchdog's state for the attempt. It is created at the first tick, so
  // that attempts that end sooner do not pay for it.
  struct WatchdogState {
    template <typename Measured>
    WatchdogState(const StuckRule::Limits& limits, const Measured& measured)
        : rule(limits), meter(measured, limits.stall_after) {}

    int ticks_to_skip = 0;
    bool has_long_window = false;
    // Whether the master is away, as the helper was last told.
    std::optional<bool> told_away;
    StuckRule rule;
    pool::Duration next_save{};
    pool::Duration next_progress_report{};
    pool::Duration next_notices{};
    // Only a sampling thread uses the meter, and one sample runs at a time.
    process::Meter meter;
    // The latest sample's result. The watchdog takes it when the flag is set.
    process::Reading reading;
    std::atomic<bool> has_reading{false};
  };

  enum class Start : uint8_t { kNotYet, kStarted, kHeldBack };

  // The bits of stops_, which say why the attempt was told to stop. They are
  // saved for a takeover, so their values may not change.
  // kTooLateToStop is set when it ends, so that later stops are ignored.
  static constexpr uint8_t kByMaster = 1;
  static constexpr uint8_t kByTimeout = 2;
  static constexpr uint8_t kByDrain = 4;
  static constexpr uint8_t kByLease = 8;
  static constexpr uint8_t kByLostInput = 16;
  static constexpr uint8_t kByMemory = 32;
  static constexpr uint8_t kTooLateToStop = 64;

  // These run on the slot's thread.
  void Run(pool::Context& context) override;
  // Marks the attempt as started, or returns false if its job names a suspect
  // that the assignment does not allow.
  bool TryToStart();
  void RunHandler(pool::Context& context);
  void SetProgress(std::optional<double> fraction, std::string_view note);
  void OnEnd(const pool::Outcome& outcome) override;

  // These are in attempt_command.cc, and run on the slot's thread too.
  void RunCommand(pool::Context& context);
  // Returns nothing, and sets the result, if the command must not start.
  std::optional<process::Command> PrepareCommand(size_t slot);
  process::Callbacks CallbacksFor(pool::Context& context);
  void SetHelper(const std::shared_ptr<process::Helper>& helper);
  // Looks at a stream's output up to `size`, and returns whether any is new.
  bool NoteOutput(size_t index, int64_t size);
  bool DiedOfStopSignal(const process::CommandResult& command_result) const;

  // These are in attempt_takeover.cc.
  std::string NoteForTakeover(size_t slot) const;
  // Saves what has changed since that note. Any thread may call it.
  void Save() DROVER_EXCLUDES(mutex_);
  process::CommandResult ResumeCommand(pool::Context& context);

  // These run on the watchdog thread.
  std::optional<bool> IsStuck(const pool::Activity& activity) override;
  void OnChange(pool::Change change, const pool::Activity& activity) override;
  void StartWatching();
  void RequestSample(bool look_for_reasons);
  void RequestMemorySample();
  // Flushes output, and repeats the notices to the client, when either is due.
  // Also tells the helper whether the master is away.
  void PollStreams(pool::Duration now);
  Blocker blocker() const;
  // The attempt may go on after that, until its client has read the output.
  bool CommandHasEnded() const;

  // Clears a flag and returns whether it was set. Reading it first avoids a
  // write in the common case.
  static bool TestAndClear(std::atomic<bool>& flag) {
    return flag && flag.exchange(false);
  }

  std::unique_ptr<ClientInput> MakeInput();
  // Returns the command that the attempt runs, or an empty one if it has none.
  process::Command RebuildCommand() const;
  // This may block, so it runs only on a watched thread.
  Places FindPlaces() const;
  void StopUnlessStopping(uint8_t why);
  // Signals a command, or triggers a handler's stop token on another thread.
  void DeliverStop(int signal = 0);
  void KillForMemory();
  void NotifyChanged(Mailbox::Urgency urgency);
  SharedParts& shared() const { return *assignment_context_->shared; }

  const std::shared_ptr<const AssignmentContext> assignment_context_;
  const v1::Assignment assignment_;
  const Allotment allotment_;
  // The handler is null for a command, and the next two are null for a handler.
  const Handler* const handler_;
  const std::unique_ptr<OutputSpool> output_;
  const std::unique_ptr<process::OutputNovelty> novelty_;
  // Null unless the attached client supplies the command's standard input.
  const std::unique_ptr<ClientInput> input_;
  process::Execution execution_;
  // Set only if the command was taken over.
  std::shared_ptr<process::Helper> taken_over_;

  std::atomic<pid_t> thread_{0};  // The slot's thread.
  std::atomic<Start> start_{Start::kNotYet};
  std::atomic<bool> ended_{false};
  std::atomic<int64_t> stuck_after_ms_{assignment_.stuck_after_ms()};
  std::atomic<uint8_t> stops_{0};
  std::atomic<bool> lending_{false};
  std::atomic<bool> deadlocked_{false};
  // The diagnosis pool refused a handler's stop, so the watchdog must retry.
  std::atomic<bool> stop_undelivered_{false};
  std::atomic<bool> has_stuck_changes_{false};
  std::atomic<bool> progress_changed_{false};
  std::atomic<bool> progress_due_{false};
  std::atomic<bool> notices_due_{false};
  std::atomic<uint8_t> diagnoses_running_{0};

  // Only the slot's thread uses this group until ended_ is set.
  // How much of each stream `novelty_` has seen.
  std::array<int64_t, 2> output_seen_ = {};
  std::string held_back_by_;
  std::unique_ptr<v1::Result> result_;
  pool::Duration run_time_{};

  std::unique_ptr<WatchdogState> watchdog_;
  // Only a command uses this.
  MemoryWatch memory_{shared().memory, assignment_, execution_,
                      [this] { KillForMemory(); }};

  mutable Mutex mutex_;
  std::shared_ptr<const process::Helper> helper_ DROVER_GUARDED_BY(mutex_);
  std::vector<StuckChange> stuck_changes_ DROVER_GUARDED_BY(mutex_);
  StuckRule::State stuck_state_ DROVER_GUARDED_BY(mutex_);
  std::unique_ptr<v1::Progress> progress_ DROVER_GUARDED_BY(mutex_);
  // The paths and hosts that the job names. A diagnosis without stacks sets
  // this.
  std::unique_ptr<const Places> places_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
