#include "tests/sim/rule_checker.h"

#include <algorithm>
#include <variant>

#include "server/model/job_kind.h"
#include "server/model/spec.h"

namespace drover::sim {
namespace {

// The most memory that the scheduler may count for one job's class and unique
// key.
constexpr size_t kMostBytesAJob = 2048;

}  // namespace

void RuleChecker::Restart(Instant now, const SchedulerOptions& options,
                          std::shared_ptr<const Catalog> catalog,
                          bool same_process) {
  options_ = options;
  catalog_ = std::move(catalog);
  SetClocks(now);
  restarted_ = now.steady;
  last_chosen_ = 0;
  turns_.clear();
  for (auto& [id, worker] : workers_) {
    Connect(worker, ChannelId());
    worker.last_heard = now.steady;
    worker.expelled = false;
    worker.died_with_master =
        worker.identity.local() && !same_process &&
        worker.identity.instance() != options.taken_over_instance;
  }
  for (const JobId id : waiting_) {
    Job& job = jobs_.at(id);
    job.early = job.due > now.wall;
    job.may_have_claim = false;
  }
  for (const JobId id : open_) jobs_.at(id).attempt.awaited.clear();
}

void RuleChecker::SetClocks(Instant now) {
  if (latest_wall_ != WallTime() &&
      now.wall - now_.wall != now.steady - now_.steady) {
    clock_was_set_ = true;
  }
  now_ = now;
  latest_wall_ = std::max(latest_wall_, now.wall);
}

void RuleChecker::Observe(Instant now, std::span<const Input> inputs,
                          const Step& step) {
  SetClocks(now);
  ++steps_;
  AllowForgetting();
  rescheduled_.clear();
  reports_.clear();
  sequences_.clear();
  batches_.clear();
  most_open_ = std::ssize(open_);
  assignments_ = alerts_owed_ = 0;
  for (const JobId id : waiting_) {
    Job& job = jobs_.at(id);
    job.early = job.early && job.due > now.wall;
  }

  for (const Input& next : inputs) ObserveInput(next, step);
  EndLeases(step);
  for (const AcceptedBatch& batch : step.commit.batches) Accept(batch);
  for (const Input& next : inputs) {
    const auto* cancel = std::get_if<input::Cancel>(&next);
    if (cancel == nullptr) continue;
    for (const JobId id : cancel->jobs) jobs_.at(id).cancel_asked = true;
  }
  for (const Change& change : step.commit.changes) Follow(change, step);
  Require(alerts_owed_ == 0, "the on_stuck_tasks are out by ", alerts_owed_);
  for (const Input& next : inputs) {
    if (const auto* submit = std::get_if<input::Submit>(&next))
      CheckAnswer(*submit, step);
    if (const auto* cancel = std::get_if<input::Cancel>(&next))
      CheckCancelled(*cancel);
  }
  pipelines_.Finish(step, coverage_);
  ReadWorkerUpdates(step);
  CheckDepartures(step);
  NotePossibleClaims();
}

void RuleChecker::CheckStateAfterStep(const Step& step) const {
  const Duration wake = step.wake_after.value_or(Duration::max());
  Require(wake > Duration(0), "the scheduler asks to be woken at once");
  if (!step.commit.changes.empty()) pipelines_.CheckBlocked();
  CheckReportsApplied();
  CheckLeases(wake);
  const bool slot_free = std::ranges::any_of(
      workers_, [](const auto& entry) { return entry.second.has_free_slot(); });
  for (const JobId id : open_) {
    if (const Job& job = jobs_.at(id); IsHeld(job.last))
      CheckHeld(id, job, slot_free, wake);
  }
  CheckQuarantines();
  CheckSuspectsAreTold();
  CheckNothingIdles(wake);
}

const Reply& RuleChecker::ReplyTo(CallId call, const Step& step) {
  Require(std::ranges::count(step.replies, call, &Reply::call) == 1, "call ",
          call, " does not get exactly one reply");
  return *std::ranges::find(step.replies, call, &Reply::call);
}

void RuleChecker::ObserveInput(const Input& next, const Step& step) {
  std::visit(
      [&](const auto& which) {
        if constexpr (requires { which.call; }) ReplyTo(which.call, step);
      },
      next);
  if (const auto* from = std::get_if<input::FromWorker>(&next)) {
    ObserveMessage(*from, step);
  } else if (const auto* closed = std::get_if<input::ChannelClosed>(&next)) {
    ObserveClosedChannel(*closed);
  } else if (const auto* submit = std::get_if<input::Submit>(&next)) {
    const JobRange& made = ReplyTo(submit->call, step).accepted.jobs;
    if (made.count > 0)
      batches_[made.first] = std::ssize(submit->submission->jobs);
  } else if (const auto* again = std::get_if<input::Reschedule>(&next)) {
    // The reply leaves out a job that fails again at once.
    if (!ReplyTo(again->call, step).status.ok()) return;
    for (const auto* group :
         {&again->reschedule_set.jobs, &again->reschedule_set.dependants}) {
      for (const StoredJob& job : *group)
        rescheduled_.emplace(job.last.job_id());
    }
  } else if (const auto* release = std::get_if<input::Release>(&next)) {
    std::erase_if(strikes_, [&](const auto& entry) {
      return entry.first.first == release->resource;
    });
  } else if (const auto* pause = std::get_if<input::Pause>(&next)) {
    paused_.erase(pause->queue);
    if (pause->paused) paused_.insert(pause->queue);
  } else if (const auto* write = std::get_if<input::WriteSavedStates>(&next)) {
    for (const SavedStateWrite& saved_state : write->saved_states) {
      suspended_.erase(saved_state.key);
      if (saved_state.value) suspended_.insert(saved_state.key);
    }
  } else if (const auto* await = std::get_if<input::Await>(&next)) {
    ObserveAwait(*await);
  } else if (const auto* other = std::get_if<input::Reconfigure>(&next)) {
    catalog_ = other->catalog;
  }
}

void RuleChecker::Accept(const AcceptedBatch& batch) {
  Require(batch.first == jobs_.last() + 1, "job ids have a gap");
  for (const Submission::Job& given : batch.submission->jobs) {
    Job& job = jobs_.Add();
    job.job_class = batch.submission->job_classes[given.job_class];
    job.kind = KindOf(job.job_class);
    job.not_before = std::max(now_.wall + given.delay, given.run_at);
    if (batches_.contains(batch.first)) continue;
    Require(job.job_class.queue == kInternalQueue, "nobody asked for job ",
            jobs_.last());
    if (job.job_class.is_probe_task) continue;
    --alerts_owed_;
    ++coverage_["on_stuck_task"];
  }
  pipelines_.Accept(batch);
}

void RuleChecker::CheckAnswer(const input::Submit& submit, const Step& step) {
  const Reply& reply = ReplyTo(submit.call, step);
  const Submission& submission = *submit.submission;
  if (absl::IsResourceExhausted(reply.status)) {
    ++coverage_["refused at the limit"];
    const bool full =
        most_open_ + std::ssize(submission.jobs) > options_.max_unfinished_jobs;
    const bool varied = static_cast<size_t>(most_open_) * kMostBytesAJob >=
                        options_.max_distinct_bytes;
    if (!full) ++coverage_["refused for variety"];
    return Require(full || varied, "a batch is refused though there is room");
  }
  if (!reply.status.ok()) {
    ++coverage_["refused for a dependency"];
    const auto is_removed = [this](JobId id) { return IsRemoved(id); };
    return Require(std::ranges::any_of(submission.dependencies, is_removed),
                   "a batch is refused: ", reply.status);
  }
  const std::vector<JobId> ids = reply.accepted.Ids();
  Require(ids.size() == submission.jobs.size() &&
              std::ranges::all_of(
                  ids, [this](JobId id) { return jobs_.contains(id); }),
          "a batch is accepted in part");
  for (const Submission::Relations& relations : submission.relations) {
    Require(pipelines_.KeyOf(ids[relations.index]) == relations.unique_key,
            "job ", ids[relations.index],
            " stands in for a job with another key");
  }
  coverage_["duplicate"] += reply.accepted.duplicates.places_size();
}

void RuleChecker::CheckCancelled(const input::Cancel& cancel) const {
  for (const JobId id : cancel.jobs) {
    const Change& last = jobs_.at(id).last;
    Require(IsFinished(last.state()) || last.stop() == Change::CANCEL ||
                rescheduled_.contains(id),
            "job ", id, " outlives its cancellation");
  }
}

void RuleChecker::Follow(const Change& change, const Step& step) {
  Require(change.id() == ++last_change_, "change ids have a gap");
  if (!change.hidden()) events_.push_back(change.id());
  if (change.has_resource()) {
    const Scope scope(change.resource().name(), change.resource().worker());
    const Quarantine begun{now_.wall +
                           catalog_->RulesForResource(scope.first).probe_after};
    Require(change.resource().quarantined()
                ? quarantines_.emplace(scope, begun).second
                : quarantines_.erase(scope) == 1,
            "a resource's event changes nothing");
    ++coverage_[scope.second.empty() ? "quarantine" : "quarantine on a worker"];
    return;
  }
  const JobId id(change.job_id());
  // A change without a job marks a round of retention.
  if (!id) return;
  if (change.revision() == 1 && batches_.contains(id)) {
    Require(std::ssize(open_) + batches_.at(id) <= options_.max_unfinished_jobs,
            "job ", id, " is accepted past the limit");
  }
  Job& job = jobs_.at(id);
  CheckTransition(job, change);
  pipelines_.Follow(change, coverage_);
  if (IsHeld(job.last)) {
    CheckCause(job, change);
    CheckSuspects(job, change);
    if (job.last.hold() != Change::HUNG && change.hold() == Change::HUNG)
      CheckHang(job, change);
    if (!IsHeld(change)) CheckEnding(job, change);
    if (change.result().input_use() != v1::Result::INPUT_USE_UNSPECIFIED)
      job.input_in_doubt = true;
    CountStrikes(job, change);
  } else if (IsHeld(change)) {
    CheckAssignment(job, change, step);
  }
  Update(job, change);
}

void RuleChecker::Update(Job& job, const Change& change) {
  const JobId id(change.job_id());
  if (IsHeld(change) || IsHeld(job.last)) {
    workers_.at(change.worker()).taken +=
        CountedSize(job, change) - CountedSize(job, job.last);
  }
  if (job.job_class.client_limit > 0) {
    const auto count = [](const Change& of) {
      return IsHeld(of) && of.hold() != Change::HUNG ? 1 : 0;
    };
    client_holders_[job.job_class.attachment] +=
        count(change) - count(job.last);
  }
  if (IsHeld(change) != IsHeld(job.last)) {
    const int taken = IsHeld(change) ? 1 : -1;
    Worker& worker = workers_.at(change.worker());
    worker.held += taken;
    if (!worker.jobs.insert(id).second) worker.jobs.erase(id);
    for (const std::string& name : job.job_class.resources)
      holders_[name] += taken;
    queue_holders_[job.job_class.queue] += taken;
  }
  if (change.state() == v1::Job::ACCEPTED && !change.hidden() &&
      !change.has_result()) {
    job.failures = job.interruptions = job.losses = 0;
    // A job that failed for a dependency never ran, so its delay still applies.
    if (change.revision() > 1 &&
        !(job.last.blocked() && job.last.state() == v1::Job::FAILED)) {
      job.not_before = WallTime();
    }
  }
  if (!change.hidden()) {
    ++coverage_[v1::Job::State_Name(job.last.state()) + " to " +
                v1::Job::State_Name(change.state())];
  }
  if (job.last.hold() == Change::SENT)
    job.attempt.started = job.attempt.progressed = now_.steady;
  if (job.last.stop() == Change::NOT_STOPPED || job.last.hold() == Change::SENT)
    job.attempt.stopping_since = now_.steady;
  job.last = change;
  job.changed = now_.steady;
  job.due = FromMicros(std::max(change.due_us(), change.time_us()));
  job.early = job.due > now_.wall;

  const bool finished = IsFinished(change.state());
  if (finished && !IsHeld(change)) {
    open_.erase(id);
  } else {
    open_.insert(id);
  }
  if (finished || IsHeld(change) || change.blocked()) {
    waiting_.erase(id);
  } else {
    waiting_.insert(id);
  }
  most_open_ = std::max<int64_t>(most_open_, std::ssize(open_));
}

void RuleChecker::CheckTransition(const Job& job, const Change& change) const {
  const JobId id(change.job_id());
  const Change& last = job.last;
  const v1::Job::State from = last.state();
  const bool ends = IsHeld(last) && !IsHeld(change) && change.has_result();
  bool legal = false;
  switch (change.hidden() ? v1::Job::STATE_UNSPECIFIED : change.state()) {
    case v1::Job::ACCEPTED:
      legal =
          last.revision() == 0 || ends ||
          (rescheduled_.contains(id) && (!job.input_in_doubt || IsHeld(last)) &&
           (IsFinished(from) || from == v1::Job::STUCK));
      break;
    case v1::Job::STARTED:
      legal = last.hold() == Change::SENT ||
              (from == v1::Job::STUCK && last.stop() == Change::NOT_STOPPED);
      break;
    case v1::Job::STUCK:
      legal = from == v1::Job::STARTED && change.has_diagnosis();
      break;
    case v1::Job::COMPLETED:
      legal = ends;
      break;
    case v1::Job::FAILED:
      legal = ends || (from == v1::Job::ACCEPTED && last.blocked());
      break;
    case v1::Job::CANCELLED:
      legal = job.cancel_asked && !IsFinished(from) &&
              (!IsHeld(change) || change.stop() == Change::SUPERSEDE);
      break;
    default:
      legal = change.state() == from;
  }
  Require(legal && change.revision() == last.revision() + 1, "job ", id,
          " may not go from ", v1::Job::State_Name(from), " to ",
          v1::Job::State_Name(change.state()));
  Require(!IsHeld(last) || (change.ticket() == last.ticket() &&
                            change.worker() == last.worker()),
          "job ", id, " is assigned while an attempt lives");
  Require(change.stop() != Change::KILL || change.state() == v1::Job::STUCK,
          "job ", id, " is killed without being recorded STUCK");
  const std::string& payload = change.result().payload();
  Require(payload.empty() || payload.starts_with(Signature(id, last.attempt())),
          "job ", id, " has the result of another attempt");
}

void RuleChecker::CheckHang(Job& job, const Change& change) {
  const JobId id(change.job_id());
  const Policy policy = catalog_->PolicyFor(job.job_class);
  Change::Stop stop = job.last.stop();
  if (stop == Change::NOT_STOPPED && policy.on_stuck == v1::JobSpec::KILL)
    stop = Change::KILL;
  Require(change.stop() == stop, "job ", id,
          " is not treated as on_stuck says");
  if (!std::exchange(job.attempt.has_hung, true) &&
      !policy.on_stuck_task.empty()) {
    ++alerts_owed_;
  }
}

void RuleChecker::CheckEnding(Job& job, const Change& change) {
  const JobId id(change.job_id());
  const v1::Job::State state = change.state();
  if (job.last.stop() == Change::SUPERSEDE) {
    ++coverage_["superseded attempt"];
    return Require(change.hidden(), "a superseded attempt changes job ", id);
  }
  if (job.last.stop() == Change::CANCEL)
    return Require(state == v1::Job::CANCELLED, "job ", id,
                   " is not cancelled");
  if (!change.has_result()) {
    Require(job.last.hold() == Change::SENT, "job ", id, " has no result");
    job.losses += change.attempt() == job.last.attempt() ? 1 : 0;
    return;
  }
  const bool failed = change.result().has_failure();
  if (failed)
    ++coverage_[v1::Failure::Reason_Name(change.result().failure().reason())];
  const Duration pause(
      std::max<int64_t>(change.due_us() - change.time_us(), 0));
  const bool spent = change.result().input_use() == v1::Result::SPENT;
  const Duration period = spent ? Duration(0) : job.job_class.repeat_after;
  if (spent) ++coverage_["input spent"];
  if (failed && !spent && MustRunAgain(job, change)) {
    const Duration longest = catalog_->PolicyFor(job.job_class).retry_backoff *
                             (1 << job.failures) / 2;
    Require(state == v1::Job::ACCEPTED && pause <= longest, "job ", id,
            " is not run again in time");
  } else if (period > Duration(0)) {
    Require(state == v1::Job::ACCEPTED && pause == period, "periodic job ", id,
            " is not put back for its period");
    job.failures = job.interruptions = job.losses = 0;
    ++coverage_["repeat"];
  } else {
    Require(state == (failed ? v1::Job::FAILED : v1::Job::COMPLETED), "job ",
            id, " was ", v1::Job::State_Name(job.last.state()),
            " and must finish, but is ", v1::Job::State_Name(state));
  }
}

bool RuleChecker::MustRunAgain(Job& job, const Change& change) {
  const v1::Failure::Reason reason = change.result().failure().reason();
  const bool only_stuck =
      job.last.state() == v1::Job::STUCK && reason != v1::Failure::TIMED_OUT;
  if (only_stuck || job.job_class.at_most_once) return false;
  if (reason != v1::Failure::WORKER_LOST)
    return ++job.failures < catalog_->PolicyFor(job.job_class).max_attempts;
  const Worker& worker = workers_.at(change.worker());
  const auto reports = reports_.find(JobId(change.job_id()));
  const bool reported = reports != reports_.end() && reports->second.over;
  const bool restarted = reported && reports->second.stopped_for_restart;
  if (restarted || (!reported && (worker.said_goodbye || worker.expelled))) {
    ++coverage_[restarted         ? "attempt stopped for a restart"
                : worker.expelled ? "expelled attempt"
                                  : "drained attempt"];
    Require(change.due_us() == 0 &&
                change.interruptions() == job.last.interruptions(),
            "job ", change.job_id(), " pays for its worker's leaving");
    return true;
  }
  ++job.losses;
  if (job.last.hold() != Change::SENT) ++job.interruptions;
  const bool at_once =
      change.state() == v1::Job::ACCEPTED && change.due_us() == 0;
  if (!at_once) ++coverage_["interrupted too often"];
  return job.interruptions <= 3 && (job.losses <= 3 || at_once);
}

}  // namespace drover::sim
