// Drover's rules, checked against what goes into and comes out of each step.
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

// Knows nothing of the scheduler's insides. It is a value, so one that has seen
// only written steps can take the place of one that has seen more. Each check
// throws if a rule is broken.
class RuleChecker {
 public:
  // What has happened to an assignment.
  struct Attempt {
    bool sent_ahead = false;
    bool has_hung = false;
    // The number of the step.
    int64_t sent_in = 0;
    SteadyTime started;
    // When it last showed progress, and was first told to stop. The master may
    // count from later, after a reconnect.
    SteadyTime progressed;
    SteadyTime stopping_since;
    // The channels on which it was sent, last recalled and last told to stop.
    ChannelId sent_on;
    ChannelId recalled_on;
    ChannelId stopped_on;
    // What its worker was last told.
    bool suspended = false;
  };

  struct Job {
    JobClass job_class;
    record::Change last;
    SteadyTime changed;
    // Its `delay` or `run_at`, until it is rescheduled.
    WallTime not_before;
    // It is put off until `due`, which the wall clock has yet to show.
    bool early = false;
    WallTime due;
    // Since it was last accepted, rescheduled or repeated.
    int32_t failures = 0;
    int32_t interruptions = 0;
    // Also those before it was known to have started.
    int32_t losses = 0;
    bool cancel_asked = false;
    // An attempt has read its client's input.
    bool input_in_doubt = false;
    Attempt attempt;
  };

  void Restart(Instant now, const SchedulerOptions& options,
               std::shared_ptr<const Catalog> catalog, bool same_process);
  // Checks each change of the step. Any Reconfigure or Release must come before
  // the other inputs, and any Sweep after them.
  void Observe(Instant now, std::span<const Input> inputs, const Step& step);
  // Checks where the step just observed has left things.
  void CheckOutcome(const Step& step) const;
  // These check what the scheduler tells clients, after that step.
  void CheckAccountOf(JobId id, const Scheduler& scheduler,
                      Coverage& seen) const;
  void CheckCounts(const Scheduler& scheduler) const;

  const PerJob<Job>& jobs() const { return jobs_; }
  const std::set<JobId>& open_jobs() const { return open_; }
  bool IsRemoved(JobId id) const { return pipelines_.IsRemoved(id); }
  bool clock_was_set() const { return clock_was_set_; }
  // Their ids, rising.
  const std::vector<int64_t>& events() const { return events_; }
  const Coverage& coverage() const { return coverage_; }

 private:
  using Change = record::Change;

  struct Worker {
    int32_t slots() const { return credit.draining() ? 0 : credit.running(); }
    bool has_free_slot() const { return channel && held < slots(); }

    record::Worker identity;
    ChannelId channel;
    uint64_t connection = 0;
    SteadyTime greeted;
    SteadyTime last_heard;
    // When it last ended an attempt or was sent one for a free slot.
    SteadyTime last_turnover;
    v1::Offer offer;
    v1::Credit credit;
    // What its hello held.
    std::set<std::pair<int64_t, uint32_t>> tickets;
    int32_t held = 0;
    bool told_of_backlog = false;
    bool expelled = false;
    bool said_goodbye = false;
    bool died_with_master = false;
  };

  // What a job's own worker has said of its current assignment in one step.
  struct News {
    bool alive = false;
    bool stuck = false;
    bool moving = false;
    bool progress = false;
    // The last of STUCK and MOVING.
    v1::Report::Kind verdict = v1::Report::KIND_UNSPECIFIED;
    // It has ended, was returned, or was missing from a hello.
    bool over = false;
    bool ended = false;
    v1::Failure::Reason reason = v1::Failure::REASON_UNSPECIFIED;
    bool stopped = false;
  };

  // Hangs with no success in between. The rules leave it open whether some
  // count, hence a range.
  struct Strikes {
    int32_t least = 0;
    int32_t most = 0;
  };

  struct Quarantine {
    WallTime since;
    std::set<JobId> probes;
  };

  // referee.cc: calls, and a job's life.
  void SetClocks(Instant now);
  void TakeIn(const Input& next, const Step& step);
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

  // referee_workers.cc: what workers say, and what they are told.
  void Hear(const input::FromWorker& from, const Step& step);
  Worker* Greet(const input::FromWorker& from, const Step& step);
  void Hear(Worker& worker, const v1::Report& report);
  void HearClosed(const input::ChannelClosed& closed);
  void Connect(Worker& worker, ChannelId channel);
  void CheckCause(const Job& job, const Change& change);
  void CheckNewsHeeded() const;
  void ReadWorkerUpdates(const Step& step);
  void EndLeases(const Step& step);
  void SeeOff(const Step& step);
  bool MustGo(const Worker& worker) const;
  void CheckLeases(Duration wake) const;
  void CheckHeld(JobId id, const Job& job, bool slot_free, Duration wake) const;
  // Whether so long may have passed since the attempt started. Zero never does.
  bool MayHaveRunFor(const Job& job, Duration limit) const;
  bool MayBeCalledStuck(const Job& job, v1::Diagnosis::Cause cause) const;
  void CheckBackstop(JobId id, const Job& job, Duration wake) const;

  // referee_placement.cc: which job goes where, and when.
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
  static bool Serves(const Worker& worker, const JobClass& job_class);
  const Worker* OldestServing(const JobClass& job_class) const;
  bool IsHindered(const JobClass& job_class) const;
  bool HasQuarantine(const std::string& resource) const;
  bool CanRunProbeTask(const Scope& scope) const;
  bool LacksKey(const JobClass& job_class) const;
  bool IsSuspended(const JobClass& job_class) const;
  // Whether something other than workers and resources keeps such a job back.
  bool MustWait(const JobClass& job_class) const;
  bool IsAtLimit(const std::string& resource) const;
  bool IsShut(const std::string& queue) const;

  // referee_overview.cc
  v1::Job::WaitingFor ReasonToWait(const Job& job) const;

  SchedulerOptions options_;
  std::shared_ptr<const Catalog> catalog_;
  Instant now_;
  WallTime latest_wall_;
  bool clock_was_set_ = false;
  SteadyTime restarted_;
  int64_t steps_ = 0;
  int64_t last_change_ = 0;
  std::vector<int64_t> events_;
  PerJob<Job> jobs_;
  std::set<JobId> open_;
  // Those of them that no worker holds and no dependency blocks.
  std::set<JobId> waiting_;
  std::map<uint32_t, Worker> workers_;
  std::map<ChannelId, uint32_t> channels_;
  uint32_t last_chosen_ = 0;
  std::map<std::string, int32_t> holders_;
  std::map<Scope, Strikes> strikes_;
  std::map<Scope, Quarantine> quarantines_;
  std::set<std::string> paused_;
  // The keys of the memos of the attachments that are suspended.
  std::set<std::string> suspended_;
  // How many attempts each queue has, and the change that last gave it one.
  std::map<std::string, int32_t> queue_holders_;
  std::map<std::string, int64_t> turns_;
  PipelineRules pipelines_;
  Coverage coverage_;

  // Of the step at hand.
  std::set<JobId> rescheduled_;
  std::map<JobId, News> news_;
  std::map<ChannelId, uint64_t> sequences_;
  // The first job of each batch that a client sent, and the batch's size.
  std::map<JobId, int64_t> batches_;
  int64_t most_open_ = 0;
  int64_t assignments_ = 0;
  int64_t alerts_owed_ = 0;
};

}  // namespace drover::sim
