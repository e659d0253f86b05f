// Every decision about jobs, as a step function: no I/O, no threads and no
// clock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "client/base/limits.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/statistics.h"
#include "server/scheduler/attempt_timers.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/pins.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/recent_outcomes.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/router.h"
#include "server/scheduler/step.h"
#include "server/scheduler/unique_keys.h"
#include "server/scheduler/worker_table.h"

namespace drover {

struct SchedulerOptions {
  // How long a worker may be silent or away before its attempts count as lost.
  Duration lease = std::chrono::seconds(60);
  // Must be one that MakeRouter knows.
  std::string router = kDefaultRouter;
  // The most assignments, and reports, in one message of a channel.
  int batch_size = 4096;
  int64_t max_unfinished_jobs = kMaxUnfinishedJobs;
  size_t max_distinct_bytes = kMaxDistinctBytes;
  // For the jitter of retries.
  uint64_t seed = 0;
};

// Where an attempt is.
struct AttemptLocation {
  int32_t attempt = 0;
  uint32_t ticket = 0;
  // None while the worker is disconnected.
  ChannelId channel;
  bool manages_streams = false;
  // The name of the job's attachment, if it has one.
  std::string attachment;
};

// The scheduler runs ahead of the disk: it takes each step's commit for
// granted. If one fails, the scheduler is thrown away and another is made from
// the store. Not thread-safe.
class Scheduler {
 public:
  // `counters` must outlive the scheduler.
  Scheduler(const SchedulerOptions& options,
            std::shared_ptr<const Catalog> catalog,
            const RecoveredState& recovered_state, Instant now,
            JobCounters& counters);

  // Before the first step, takes back each job that is unfinished or still held
  // by a worker.
  void Restore(const StoredJob& stored);

  // Moves from the inputs. A worker's message must have passed CheckProtocol.
  Step Run(Instant now, std::span<Input> inputs);

  // The rest only looks, and may see what is not yet durable.

  // The attempt's number, if that worker holds that ticket.
  std::optional<int32_t> HeldAttempt(const std::string& instance,
                                     Ticket ticket) const;
  // What the store is to keep of the output of the job's held attempt.
  OutputLimit OutputLimitOf(JobId id) const;
  // None unless a worker holds an attempt of the job.
  std::optional<AttemptLocation> LocationOf(JobId id) const;
  // The channel of the worker on which an attempt of the job is running, or
  // none.
  ChannelId ChannelRunning(JobId id) const;
  // Adds to a stored job what it waits for, and its progress.
  void Annotate(v1::Job& job) const;
  // By name, from the first after `after`.
  std::vector<v1::Queue> DescribeQueues(const std::string& after, size_t limit,
                                        WallTime now) const;
  v1::Queue DescribeQueue(const std::string& name, WallTime now) const;
  std::vector<v1::Resource> DescribeResources(const std::string& after,
                                              size_t limit) const;
  std::optional<v1::Resource> DescribeResource(const std::string& name) const;
  // What is known without asking them, and the channels by which to ask.
  std::vector<std::pair<ChannelId, v1::Worker>> DescribeWorkers() const;
  // Whether it is open, a waiting job depends on it, or a memo names it.
  bool Needs(JobId id) const;
  SchedulerGauges ReadGauges(WallTime now) const;

 private:
  using Change = record::Change;

  // scheduler.cc: the step, and the simpler calls.
  void Apply(input::Pause& pause);
  void Apply(input::Cancel& cancel);
  void Apply(input::Sweep& sweep);
  void Apply(input::Release& release);
  void Apply(input::Reconfigure& reconfigure);
  Job& Adopt(const StoredJob& stored);
  void TellToStop(JobId id, Job& job, Change::Stop why, int32_t signal = 0);
  void FireTimers();
  void HearResources();
  void ScheduleProbes();
  std::optional<Duration> NextWake() const;

  // The one place where a job changes: records what the caller has done to
  // `job` and its new state, and files it where that state belongs. A job that
  // is finished and not held is forgotten, and `job` dangles.
  Change& Record(JobId id, Job& job, v1::Job::State state, bool is_event);
  Change& NewChange();
  void File(JobId id, Job& job);
  void Unfile(JobId id, Job& job);

  // admission.cc: how jobs come to be ACCEPTED.
  void Apply(input::Submit& submit);
  void Apply(input::WriteSavedStates& write);
  void Apply(input::Reschedule& reschedule);
  absl::Status CheckSubmit(input::Submit& submit) const;
  // Refuses what would add a lane or a key, if they are at their limit.
  absl::Status CheckDistinct(std::span<const JobClass> job_classes,
                             bool keyed) const;
  Acceptance Accept(std::shared_ptr<const Submission> submission,
                    const OutcomeLookup& lookup);
  Acceptance FindDuplicates(const Submission& submission) const;
  void ScheduleOwn(const std::string& task, std::span<const std::string> args,
                   v1::JobSpec spec);
  void Write(SavedStateWrite saved_state);
  absl::StatusOr<std::vector<const StoredJob*>> ChooseRevived(
      input::Reschedule& reschedule) const;
  absl::Status CheckRevivable(
      const StoredJob& stored,
      absl::flat_hash_map<std::string, JobId>& taken_keys) const;
  void Revive(const StoredJob& stored, const OutcomeLookup& lookup);

  // suspension.cc: the jobs of attached clients that are suspended.
  void ReadAttachmentSavedState(const std::string& key,
                                const std::string& value);
  // Tells the worker whether its attempts of that attachment are suspended.
  void TellOfSuspension(const KnownWorker& member,
                        const std::string& attachment);

  // encryption.cc: jobs whose environments cannot be decrypted.
  void Apply(input::Undecryptable& undecryptable);
  std::string DescribeMissingKey(KeyId key) const;

  // pipelines.cc: what jobs mean for those that depend on them.
  struct Verdict {
    int32_t unfinished = 0;
    // A dependency that it must fail for, if any.
    JobId blocker;
    std::shared_ptr<const v1::Failure> failure;
  };
  absl::Status CatchUp(OutcomeLookup& lookup) const;
  Verdict Judge(std::span<const JobId> dependencies,
                const OutcomeLookup& lookup, bool has_run) const;
  // Records it as ACCEPTED, and then perhaps as FAILED.
  void Admit(JobId id, Job& job, std::vector<JobId> dependencies,
             const OutcomeLookup& lookup);
  // Finishes a blocked job: FAILED for the blocker, or with none CANCELLED.
  void Abandon(JobId id, JobId blocker, const v1::Failure* failure);
  // Follows up the jobs that have finished since it was last called.
  void Propagate();
  bool IsUnfinished(JobId id) const;

  // attempts.cc: what workers say, and what happens when they go.
  void Apply(input::FromWorker& from);
  void Apply(input::ChannelClosed& closed);
  // Null if it is refused.
  KnownWorker* Greet(const input::FromWorker& from);
  void Hear(KnownWorker& member, v1::Report& report);
  void Start(JobId id, Job& job);
  // Makes a stuck attempt STARTED again.
  void Move(JobId id, Job& job);
  void Hang(JobId id, Job& job, const v1::Diagnosis& diagnosis);
  void End(JobId id, Job& job, v1::Report& report);
  void Return(JobId id, Job& job);
  void Lose(JobId id, Job& job, bool drained, const std::string& why);
  void Dismiss(KnownWorker& member, bool drained, const std::string& why);
  void Detach(JobId id, Job& job, bool succeeded);
  bool SettleIfStopped(JobId id, Job& job, std::unique_ptr<v1::Result>& result);
  void Conclude(JobId id, Job& job, std::unique_ptr<v1::Result> result,
                bool may_retry);
  void RecordEnd(JobId id, Job& job, v1::Job::State state, bool is_event,
                 std::unique_ptr<v1::Result> result);
  void ExpireLeases();
  void ForgetDeparted();
  std::optional<SteadyTime> LeaseEnd(const KnownWorker& member) const;
  Resources::Holder HolderOf(JobId id, const Job& job) const;

  // backstop.cc: timeouts and stuck rules that a worker does not apply.
  // Sets the attempt's timer, if it needs one. Call it when its hold or its
  // stop has changed.
  void SetBackstop(JobId id, const Job& job);
  // The same, for a worker that has just connected.
  void ResumeBackstop(JobId id, const Job& job);
  void NoteProgress(const KnownWorker& worker, Ticket ticket);
  void ApplyBackstop();

  // placement.cc: which job goes to which worker.
  void Place();
  std::optional<BlockKey> PlaceFirst(ClassQueue& class_queue,
                                     absl::flat_hash_set<WorkerId>& reserved);
  void Assign(JobId id, Job& job, KnownWorker& member);
  void RecallFromSlowWorkers();
  // Asks for the jobs of paused queues that it has not started.
  void RecallPaused(const KnownWorker& member);
  void TellOfBacklog();
  static std::optional<SteadyTime> RecallTime(const KnownWorker& member);
  bool HasFreeSlot() const;

  // overview.cc
  std::pair<v1::Job::WaitingFor, std::string> Hindrance(JobId id,
                                                        const Job& job) const;
  std::string DescribeAwaited(JobId id) const;

  const SchedulerOptions options_;
  const Epoch epoch_;
  std::shared_ptr<const Catalog> catalog_;
  JobCounters& counters_;
  std::unique_ptr<Router> router_;
  std::minstd_rand random_;

  JobTable jobs_;
  ReadyQueues ready_;
  absl::btree_set<std::pair<WallTime, JobId>> timers_;
  Dependencies dependencies_;
  UniqueKeys keys_;
  Pins pins_;
  // The names of the attachments that are suspended.
  std::set<std::string> suspended_;
  RecentOutcomes recent_outcomes_;
  Resources resources_;
  // The resource of each probe job that is ready.
  std::multiset<std::string> waiting_probes_;
  WorkerTable workers_;
  AttemptTimers backstop_;
  absl::flat_hash_map<JobId, v1::Progress> progress_;
  // Workers that died with the previous master's process.
  std::vector<WorkerId> doomed_;
  // The hangs counted against a worker's name outlast it by a lease, as it may
  // only be restarting.
  std::map<std::string, SteadyTime> forget_at_;

  JobId last_job_;
  ChangeId last_change_;
  WorkerId last_worker_;

  // Of the step under way.
  Instant now_;
  Step step_;
  // How many of its changes Propagate has seen.
  size_t propagated_ = 0;
  std::vector<Router::Candidate> candidates_;
};

}  // namespace drover
