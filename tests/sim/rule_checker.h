// Checks the inputs and outputs of each scheduler step against Drover's rules.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/scheduler.h"
#include "server/scheduler/step.h"
#include "tests/sim/per_job.h"
#include "tests/sim/pipeline_rules.h"
#include "tests/sim/world.h"

namespace drover::sim {

inline bool IsHeld(const record::Change& change) {
  return change.hold() != record::Change::NOT_HELD;
}

// Keeps its own model of the jobs and workers, and uses none of the scheduler's
// internals. It can be copied: when commits are lost, a copy that has seen only
// the written steps replaces the one that has seen more. Each check throws if a
// rule is broken.
class RuleChecker {
 public:
  // What has happened to an assignment.
  struct Attempt {
    bool sent_ahead = false;
    bool has_hung = false;
    // The number of the step that made the assignment.
    int64_t sent_in = 0;
    SteadyTime started;
    // When the attempt last showed progress, and when it was first told to
    // stop. After a reconnect, the master may count from a later time.
    SteadyTime progressed;
    SteadyTime stopping_since;
    // The channels on which it was sent, last recalled and last told to stop.
    ChannelId sent_on;
    ChannelId recalled_on;
    ChannelId stopped_on;
    // Whether its worker was last told that the attempt is suspended.
    bool suspended = false;
    // Whether it was last told that the attempt lends its CPUs, or is in a
    // deadlock.
    bool lending = false;
    bool deadlocked = false;
    Size size;
    // The jobs of its latest Await to this run of the master.
    std::vector<JobId> awaited;
  };

  struct Job {
    // The job's suspects are in `last`, and not here.
    JobClass job_class;
    std::string kind;
    record::Change last;
    SteadyTime changed;
    // The time given by the job's `delay` or `run_at`. A reschedule clears it.
    WallTime not_before;
    // The job may not run before `due`, and the wall clock has not reached that
    // yet.
    bool early = false;
    WallTime due;
    // These count from when the job was last accepted, rescheduled or repeated.
    int32_t failures = 0;
    int32_t interruptions = 0;
    // Lost attempts, including those that were not known to have started.
    int32_t losses = 0;
    bool cancel_asked = false;
    // An attempt has read its client's input.
    bool input_in_doubt = false;
    // It may have been too large for the room that was free at its turn.
    bool may_have_claim = false;
    Attempt attempt;
  };

  void ExpectSizes() { any_size_ = true; }
  void Restart(Instant now, const SchedulerOptions& options,
               std::shared_ptr<const Catalog> catalog, bool same_process);
  // Checks each change of the step. Any Reconfigure or Release must come before
  // the other inputs, and any Sweep after them.
  void Observe(Instant now, std::span<const Input> inputs, const Step& step);
  // Checks the state that the last observed step has left.
  void CheckStateAfterStep(const Step& step) const;
  // These check what the scheduler tells clients, after that step.
  void CheckQueriesOf(JobId id, const Scheduler& scheduler,
                      Coverage& seen) const;
  void CheckCounts(const Scheduler& scheduler) const;

  const PerJob<Job>& jobs() const { return jobs_; }
  const std::set<JobId>& open_jobs() const { return open_; }
  bool IsRemoved(JobId id) const { return pipelines_.IsRemoved(id); }
  const std::string& InstanceOf(uint32_t worker) const {
    return workers_.at(worker).identity.instance();
  }
  bool clock_was_set() const { return clock_was_set_; }
  // The ids of all events, in rising order.
  const std::vector<int64_t>& events() const { return events_; }
  const Coverage& coverage() const { return coverage_; }

 private:
  using Change = record::Change;

  struct Worker {
    int32_t slots() const { return credit.draining() ? 0 : credit.running(); }
    Size capacity() const {
      return {credit.slots() * kMillicpusPerSlot, offer.memory_bytes(),
              offer.gpus()};
    }
    // This counts lenders and their borrowers in full.
    Size free() const {
      return Size{slots() * kMillicpusPerSlot, offer.memory_bytes(),
                  offer.gpus()} -
             taken;
    }
    bool has_free_slot() const { return channel && kOneSlot.FitsIn(free()); }

    record::Worker identity;
    ChannelId channel;
    uint64_t connection = 0;
    SteadyTime connected_at;
    SteadyTime last_heard;
    // When it last ended an attempt or was sent one for a free slot.
    SteadyTime last_turnover;
    v1::Offer offer;
    v1::Credit credit;
    // The tickets that its hello listed as held.
    std::set<std::pair<int64_t, uint32_t>> tickets;
    int32_t held = 0;
    Size taken;
    std::set<JobId> jobs;
    SuspectList suspects;
    bool told_of_backlog = false;
    bool expelled = false;
    bool said_goodbye = false;
    bool died_with_master = false;
  };

  // What a job's own worker has said of its current assignment in one step.
  struct Reports {
    bool alive = false;
    bool stuck = false;
    bool moving = false;
    bool progress = false;
    // The later of its STUCK and MOVING reports.
    v1::Report::Kind verdict = v1::Report::KIND_UNSPECIFIED;
    // It has ended, was returned, or was missing from a hello.
    bool over = false;
    bool stopped_for_restart = false;
    bool ended = false;
    v1::Failure::Reason reason = v1::Failure::REASON_UNSPECIFIED;
    bool stopped = false;
    // The suspect that it was returned for, before it had started.
    std::string returned_for;
  };

  // The number of hangs on a resource since its last success. The rules leave
  // open whether some hangs count, so this is a range.
  struct Strikes {
    int32_t least = 0;
    int32_t most = 0;
    // One of those attempts may have been killed, and the resource is a
    // suspect.
    bool killed = false;
  };

  // The attempts that count against an automatic resource on one worker, and
  // the number of all attempts that are stuck there.
  struct Load {
    int32_t stuck = 0;
    int32_t moving = 0;
    int32_t stuck_of_any = 0;
  };

  struct Quarantine {
    WallTime first_probe;
    // When the latest of its probes got stuck.
    WallTime last_hang{};
    std::set<JobId> probes;
  };

  // Checks of calls and of a job's changes, in rule_checker.cc.
  void SetClocks(Instant now);
  void ObserveInput(const Input& next, const Step& step);
  void Accept(const AcceptedBatch& batch);
  void Follow(const Change& change, const Step& step);
  void Update(Job& job, const Change& change);
  void CheckTransition(const Job& job, const Change& change) const;
  void CheckHang(Job& job, const Change& change);
  void CheckEnding(Job& job, const Change& change);
  bool MustRunAgain(Job& job, const Change& change);
  void CheckAnswer(const input::Submit& submit, const Step& step);
  void CheckCancelled(const input::Cancel& cancel) const;
  static const Reply& ReplyTo(CallId call, const Step& step);

  // Checks of the messages from and to workers, in rule_checker_workers.cc.
  void ObserveMessage(const input::FromWorker& from, const Step& step);
  Worker* ObserveHello(const input::FromWorker& from, const Step& step);
  void ObserveMessage(Worker& worker, const v1::Report& report);
  void ObserveClosedChannel(const input::ChannelClosed& closed);
  void Connect(Worker& worker, ChannelId channel);
  void CheckCause(const Job& job, const Change& change);
  void CheckReportsApplied() const;
  void ReadWorkerUpdates(const Step& step);
  void EndLeases(const Step& step);
  void CheckDepartures(const Step& step);
  bool MustGo(const Worker& worker) const;
  void CheckLeases(Duration wake) const;
  void CheckHeld(JobId id, const Job& job, bool slot_free, Duration wake) const;
  // Whether the attempt may have been running for `limit`. A limit of zero is
  // off, and gives false.
  bool MayHaveRunFor(const Job& job, Duration limit) const;
  bool MayBeCalledStuck(const Job& job, v1::Diagnosis::Cause cause) const;
  void CheckMasterTimeouts(JobId id, const Job& job, Duration wake) const;

  // Checks of which job goes to which worker, in rule_checker_placement.cc.
  void CheckAssignment(Job& job, const Change& change, const Step& step);
  void CheckDispatch(const Job& job, const Change& change,
                     const Step& step) const;
  void CheckRouter(const Job& job, const Worker& chosen);
  void CheckTurn(JobId id, const Job& job, const Worker& worker);
  void CheckResources(JobId id, const JobClass& job_class,
                      const Worker& worker);
  void CountStrikes(const Job& job, const Change& change);
  void CheckQuarantines() const;
  void CheckNothingIdles(Duration wake) const;
  bool Serves(const Worker& worker, const JobClass& job_class) const;
  const Worker* OldestServing(const JobClass& job_class) const;
  bool MayBeBlockedByResource(const Job& job) const;
  bool HasQuarantine(const std::string& resource) const;
  bool CanRunProbeTask(const Scope& scope) const;
  bool LacksKey(const JobClass& job_class) const;
  bool IsSuspended(const JobClass& job_class) const;
  // Whether such a job must wait for something other than workers and
  // resources.
  bool MustWait(const JobClass& job_class) const;
  bool IsAtLimit(const std::string& resource, int32_t lent_places = 0) const;
  bool IsPausedOrFull(const std::string& queue, int32_t lent_places = 0) const;
  bool IsAtClientLimit(const JobClass& job_class) const;

  // Checks of sizes and lending, in rule_checker_sizes.cc.
  void ObserveAwait(const input::Await& await);
  void CheckRoom(JobId id, const Job& job, const Worker& worker,
                 bool may_queue);
  void NotePossibleClaims();
  // Whether any open job has a size or may be lending.
  bool SizesMatter() const;
  Size SizeOf(const JobClass& job_class) const;
  Size SizeOn(const Worker& worker, const Job& job) const;
  // What the job counts against its worker after this change.
  static Size CountedSize(const Job& job, const Change& change);
  // Whether the job would fit if all ended that are not stuck.
  bool CouldFit(const Worker& worker, const Job& job) const;
  // Whether the job may start on the worker before a rival whose turn it is.
  bool MayPass(const Job& job, JobId rival_id, const Worker& worker);
  // Whether free room on the worker may be kept from this job for another.
  bool MayBeKeptFrom(JobId id, const Worker& worker) const;
  bool MayBeLending(const Job& job) const;
  bool HasLenders(const Worker& worker) const;
  int64_t LentMillicpus(const Worker& worker) const;
  std::set<JobId> JobsThatMayBorrow() const;

  // Checks of automatic resources, in rule_checker_containment.cc.
  void CheckContainment(JobId id, const Job& job, const Worker& worker);
  void CheckSuspects(const Job& job, const Change& change);
  void CheckSuspectsAreTold() const;
  void AllowForgetting();
  // Whether an automatic resource may keep the job off this worker, or off any.
  bool MayBeContained(const Job& job, const Worker& worker) const;
  bool MayBeContained(const Job& job) const;
  static std::vector<std::string> AutomaticResourcesOf(const Job& job);
  Load LoadOf(const std::string& name, const Worker& worker) const;
  static bool IsDownToReserve(const Worker& worker, const Load& load);
  static bool IsBelowPlainPool(const Worker& worker, const Load& load);
  static bool HasItsShareOfLimbo(const std::string& name, const Worker& worker,
                                 const Load& load);
  Strikes StrikesOf(const Scope& scope) const;

  // This is in rule_checker_queries.cc.
  v1::Job::WaitingFor ReasonToWait(const Job& job) const;

  SchedulerOptions options_;
  std::shared_ptr<const Catalog> catalog_;
  Instant now_;
  WallTime latest_wall_;
  bool clock_was_set_ = false;
  // Whether the run has sizes and lending. Without them the checks are
  // stricter.
  bool any_size_ = false;
  SteadyTime restarted_;
  int64_t steps_ = 0;
  int64_t last_change_ = 0;
  std::vector<int64_t> events_;
  PerJob<Job> jobs_;
  std::set<JobId> open_;
  // The open jobs that no worker holds and no dependency blocks.
  std::set<JobId> waiting_;
  std::map<uint32_t, Worker> workers_;
  std::map<ChannelId, uint32_t> channels_;
  uint32_t last_chosen_ = 0;
  std::map<std::string, int32_t> holders_;
  std::map<Scope, Strikes> strikes_;
  // When a hang was last counted against each automatic resource.
  std::map<std::string, WallTime> automatic_counted_at_;
  std::map<Scope, Quarantine> quarantines_;
  std::set<std::string> paused_;
  // The saved-state keys of the suspended attachments.
  std::set<std::string> suspended_;
  // How many attempts each queue has, and the change that last gave it one.
  std::map<std::string, int32_t> queue_holders_;
  std::map<std::string, int64_t> turns_;
  // How many attempts that are not stuck count against each client's limit.
  std::map<std::string, int32_t> client_holders_;
  PipelineRules pipelines_;
  Coverage coverage_;

  // The next three describe the step that is being checked.
  std::set<JobId> rescheduled_;
  std::map<JobId, Reports> reports_;
  std::map<ChannelId, uint64_t> sequences_;
  // The first job of each batch that a client sent, and the batch's size.
  std::map<JobId, int64_t> batches_;
  int64_t most_open_ = 0;
  int64_t assignments_ = 0;
  int64_t alerts_owed_ = 0;
};

}  // namespace drover::sim
