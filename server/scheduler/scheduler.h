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
#include "drover/v1/work_manager.pb.h"
#include "server/model/limits.h"
#include "server/model/statistics.h"
#include "server/scheduler/fleet.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/router.h"
#include "server/scheduler/step.h"

namespace drover {

struct SchedulerOptions {
  // How long a worker may be silent or away before its attempts count as lost.
  Duration lease = std::chrono::seconds(60);
  // Must be one that MakeRouter knows.
  std::string router = kDefaultRouter;
  int64_t max_unfinished_jobs = kMaxUnfinishedJobs;
  // For the jitter of retries.
  uint64_t seed = 0;
};

// The scheduler runs ahead of the disk: it takes each step's commit for
// granted. If one fails, the scheduler is thrown away and another is made from
// the store. Not thread-safe.
class Scheduler {
 public:
  // `tally` must outlive the scheduler.
  Scheduler(const SchedulerOptions& options,
            std::shared_ptr<const Catalog> catalog,
            const Inheritance& inheritance, Instant now, Tally& tally);

  // Before the first step, takes back each job that is unfinished or still held
  // by a worker.
  void Restore(const StoredJob& stored);

  // Moves from the inputs. A worker's message must have passed CheckProtocol.
  Step Run(Instant now, std::span<Input> inputs);

  // The rest only looks, and may see what is not yet durable.

  // The attempt's number, if that worker holds that ticket.
  std::optional<int32_t> HeldAttempt(const std::string& instance,
                                     Ticket ticket) const;
  // The channel of the worker on which an attempt of the job is running, or
  // none.
  LinkId LinkRunning(JobId id) const;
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
  std::vector<std::pair<LinkId, v1::Worker>> DescribeWorkers() const;
  Census TakeCensus(WallTime now) const;

 private:
  using Change = record::Change;

  // scheduler.cc: the step, and clients' calls.
  void Apply(input::Submit& submit);
  void Apply(input::WriteMemos& write);
  void Apply(input::Pause& pause);
  void Apply(input::Cancel& cancel);
  void Apply(input::Reschedule& reschedule);
  void Apply(input::Release& release);
  void Apply(input::Reconfigure& reconfigure);
  JobRange Accept(std::shared_ptr<const Submission> submission);
  void ScheduleOwn(const std::string& task, std::span<const std::string> args,
                   v1::JobSpec spec);
  Job& Adopt(const StoredJob& stored);
  absl::Status CheckReschedule(const input::Reschedule& reschedule) const;
  void TellToStop(JobId id, Job& job, Change::Stop why);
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

  // attempts.cc: what workers say, and what happens when they go.
  void Apply(input::FromWorker& from);
  void Apply(input::LinkClosed& closed);
  Member& Greet(const input::FromWorker& from);
  void Hear(Member& member, v1::Report& report);
  void Start(JobId id, Job& job);
  void Hang(JobId id, Job& job, const v1::Diagnosis& diagnosis);
  void End(JobId id, Job& job, v1::Report& report);
  void Return(JobId id, Job& job);
  void Lose(JobId id, Job& job, bool drained, const std::string& why);
  void Dismiss(Member& member, bool drained, const std::string& why);
  void Detach(JobId id, Job& job, bool succeeded);
  bool SettleIfStopped(JobId id, Job& job, std::unique_ptr<v1::Result>& result);
  void Conclude(JobId id, Job& job, std::unique_ptr<v1::Result> result,
                bool may_retry);
  void ExpireLeases();
  void ForgetDeparted();
  std::optional<SteadyTime> LeaseEnd(const Member& member) const;
  void DeclareOverdue();
  void WatchForOverdue(JobId id, const Job& job);
  Resources::Holder HolderOf(JobId id, const Job& job) const;

  // placement.cc: which job goes to which worker.
  void Place();
  std::optional<Obstacle> PlaceFirst(Lane& lane,
                                     absl::flat_hash_set<WorkerId>& reserved);
  void Assign(JobId id, Job& job, Member& member);
  void RecallFromSlowWorkers();
  // Asks for the jobs of paused queues that it has not started.
  void RecallPaused(const Member& member);
  static std::optional<SteadyTime> RecallTime(const Member& member);
  bool HasFreeSlot() const;

  // overview.cc
  std::pair<v1::Job::WaitingFor, std::string> Hindrance(const Job& job) const;
  Duration OldestWait(const Lane& lane, WallTime now) const;

  const SchedulerOptions options_;
  std::shared_ptr<const Catalog> catalog_;
  Tally& tally_;
  std::unique_ptr<Router> router_;
  std::minstd_rand random_;

  JobTable jobs_;
  ReadyQueues ready_;
  absl::btree_set<std::pair<WallTime, JobId>> timers_;
  Resources resources_;
  // The resource of each probe job that is ready.
  std::multiset<std::string> waiting_probes_;
  Fleet fleet_;
  // Attempts on workers with no watchdog: when each becomes overdue.
  std::map<JobId, SteadyTime> overdue_at_;
  std::set<std::pair<SteadyTime, JobId>> overdue_;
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
  std::vector<Router::Candidate> candidates_;
};

}  // namespace drover
