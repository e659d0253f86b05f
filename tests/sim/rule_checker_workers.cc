// Checks the messages that workers send and receive.

#include <algorithm>

#include "tests/sim/rule_checker.h"

namespace drover::sim {
namespace {

constexpr Duration kRecallWithin = std::chrono::milliseconds(20);
constexpr Duration kTimeToStop = std::chrono::seconds(10);
constexpr Duration kSoonestOverdue = std::chrono::seconds(5);

const WorkerUpdate& UpdateFor(ChannelId channel, const Step& step) {
  Require(step.worker_updates.contains(channel), "link ", channel,
          " gets no answer");
  return step.worker_updates.at(channel);
}

}  // namespace

void RuleChecker::ObserveMessage(const input::FromWorker& from,
                                 const Step& step) {
  const v1::WorkerMessage& message = from.message;
  Worker* worker = nullptr;
  if (message.has_hello()) {
    worker = ObserveHello(from, step);
  } else if (channels_.contains(from.channel)) {
    worker = &workers_.at(channels_.at(from.channel));
  }
  if (worker == nullptr) return;
  worker->last_heard = now_.steady;
  if (message.has_offer()) worker->offer = message.offer();
  if (message.has_credit()) worker->credit = message.credit();
  for (const v1::Report& report : message.reports())
    ObserveMessage(*worker, report);
  if (message.sequence() != 0) sequences_[from.channel] = message.sequence();
  if (!message.goodbye()) return;
  worker->said_goodbye = true;
  Connect(*worker, ChannelId());
}

RuleChecker::Worker* RuleChecker::ObserveHello(const input::FromWorker& from,
                                               const Step& step) {
  const v1::Hello& hello = from.message.hello();
  const WorkerUpdate& update = UpdateFor(from.channel, step);
  auto found = std::ranges::find_if(workers_, [&](const auto& entry) {
    return !entry.second.said_goodbye &&
           entry.second.identity.instance() == hello.instance();
  });
  if (found == workers_.end()) {
    const auto identity = std::ranges::find_if(
        step.commit.workers, [&](const record::Worker& written) {
          return written.instance() == hello.instance() &&
                 !workers_.contains(written.id());
        });
    Require(identity != step.commit.workers.end(), "worker ", hello.instance(),
            " is not recorded");
    found = workers_.emplace(identity->id(), Worker{*identity}).first;
  }
  Worker& worker = found->second;
  if (worker.expelled || hello.connection() < worker.connection) {
    ++coverage_[worker.expelled ? "hello of the expelled" : "overtaken hello"];
    Require(update.close && !update.welcome, hello.instance(),
            " is let in on a channel that must be refused");
    return nullptr;
  }
  Require(update.welcome, hello.instance(), " is not welcomed");
  if (worker.channel) {
    ++coverage_["second channel"];
    Require(UpdateFor(worker.channel, step).close.has_value(), hello.instance(),
            " has two channels");
  }
  Connect(worker, from.channel);
  worker.connection = hello.connection();
  worker.connected_at = now_.steady;
  worker.tickets.clear();
  for (const v1::Ticket& ticket : hello.held())
    worker.tickets.emplace(ticket.job_id(), ticket.ticket());

  std::set<std::pair<int64_t, uint32_t>> foreign = worker.tickets;
  for (const JobId id : open_) {
    const Change& last = jobs_.at(id).last;
    if (!IsHeld(last) || last.worker() != worker.identity.id()) continue;
    if (foreign.erase({id.value(), last.ticket()}) > 0) {
      if (hello.takeover() != v1::Hello::TAKEOVER_UNSPECIFIED)
        ++coverage_["attempt taken over"];
      continue;
    }
    Reports& reports = reports_[id];
    if (!std::exchange(reports.over, true))
      reports.stopped_for_restart =
          hello.takeover() == v1::Hello::AFTER_RESTART;
    ++coverage_[last.hold() == Change::SENT ? "lost on the way" : "mislaid"];
  }
  for (const Ticket& ticket : update.stops)
    foreign.erase({ticket.job.value(), ticket.number});
  Require(foreign.empty(), hello.instance(),
          " is left to run what the master does not know");
  return &worker;
}

void RuleChecker::ObserveMessage(Worker& worker, const v1::Report& report) {
  const JobId id(report.job_id());
  const Change* last = jobs_.contains(id) ? &jobs_.at(id).last : nullptr;
  if (last == nullptr || !IsHeld(*last) ||
      last->worker() != worker.identity.id() ||
      last->ticket() != report.ticket() || reports_[id].over) {
    ++coverage_["report that must be ignored"];
    return;
  }
  Reports& reports = reports_[id];
  const v1::Report::Kind kind = report.kind();
  if (kind == v1::Report::RETURNED && !reports.alive)
    reports.returned_for = report.suspect();
  reports.alive = reports.alive || kind != v1::Report::RETURNED;
  reports.stuck = reports.stuck || kind == v1::Report::STUCK;
  reports.moving = reports.moving || kind == v1::Report::MOVING;
  if (kind == v1::Report::PROGRESS) {
    reports.progress = true;
    Attempt& attempt = jobs_.at(id).attempt;
    if (!attempt.deadlocked) attempt.progressed = now_.steady;
  }
  reports.over = kind == v1::Report::ENDED || kind == v1::Report::RETURNED;
  if (kind == v1::Report::STUCK || kind == v1::Report::MOVING)
    reports.verdict = kind;
  if (kind != v1::Report::ENDED) return;
  reports.ended = true;
  reports.reason = report.result().failure().reason();
  reports.stopped = report.stopped();
  worker.last_turnover = now_.steady;
}

void RuleChecker::ObserveClosedChannel(const input::ChannelClosed& closed) {
  if (!channels_.contains(closed.channel)) return;
  Worker& worker = workers_.at(channels_.at(closed.channel));
  Connect(worker, ChannelId());
  if (worker.identity.local()) {
    worker.last_heard = now_.steady;
  } else {
    worker.expelled = closed.broke_protocol;
  }
}

void RuleChecker::Connect(Worker& worker, ChannelId channel) {
  channels_.erase(worker.channel);
  worker.channel = channel;
  worker.told_of_backlog = false;
  worker.suspects = nullptr;
  for (const JobId id : worker.jobs) {
    Attempt& attempt = jobs_.at(id).attempt;
    attempt.lending = attempt.deadlocked = false;
  }
  if (channel) channels_[channel] = worker.identity.id();
}

// Checks that an attempt changed only because of a report from its own worker,
// or because time passed.
void RuleChecker::CheckCause(const Job& job, const Change& change) {
  const JobId id(change.job_id());
  const Change::Hold from = job.last.hold();
  const bool has_watchdog = workers_.at(change.worker()).offer.has_watchdog();
  if (change.stop() == Change::TIMEOUT && job.last.stop() != Change::TIMEOUT) {
    ++coverage_["timed out by the master's clock"];
    Require(job.last.stop() == Change::NOT_STOPPED &&
                MayHaveRunFor(job, catalog_->PolicyFor(job.job_class).timeout),
            "job ", id, " is stopped before its timeout");
  }
  if (change.hold() == from) return;
  const Reports reports = reports_.contains(id) ? reports_.at(id) : Reports();
  bool caused = false;
  if (change.hold() == Change::RUNNING) {
    caused = from == Change::SENT
                 ? reports.alive
                 : reports.moving || (!has_watchdog &&
                                      (reports.progress || MayBeLending(job)));
  } else if (change.hold() == Change::HUNG && reports.stuck) {
    caused = true;
  } else if (change.hold() == Change::HUNG) {
    const v1::Diagnosis::Cause cause = change.diagnosis().cause();
    ++coverage_[v1::Diagnosis::Cause_Name(cause) + " by the master's clock"];
    caused = MayBeCalledStuck(job, cause);
  } else if (change.hold() == Change::NOT_HELD) {
    caused = reports.over || MustGo(workers_.at(change.worker()));
  }
  Require(caused, "job ", id, " goes from ", Change::Hold_Name(from), " to ",
          Change::Hold_Name(change.hold()), " without a word from its worker");
  if (IsHeld(change) || !reports.ended) return;
  v1::Failure::Reason reason = reports.reason;
  if (reports.stopped && job.last.stop() == Change::KILL)
    reason = v1::Failure::KILLED_STUCK;
  if (reports.stopped && job.last.stop() == Change::TIMEOUT)
    reason = v1::Failure::TIMED_OUT;
  Require(change.has_result() && change.result().failure().reason() == reason,
          "job ", id, " does not end as its worker says");
}

void RuleChecker::CheckReportsApplied() const {
  for (const auto& [id, reports] : reports_) {
    const Change& last = jobs_.at(id).last;
    if (jobs_.at(id).attempt.sent_in == steps_ || !IsHeld(last)) continue;
    const bool should_move = reports.verdict == v1::Report::MOVING &&
                             last.stop() == Change::NOT_STOPPED;
    Require(!reports.over && last.hold() != Change::SENT &&
                (reports.verdict != v1::Report::STUCK ||
                 last.hold() == Change::HUNG) &&
                (!should_move || last.hold() == Change::RUNNING),
            "a report on job ", id, " is ignored");
  }
}

void RuleChecker::ReadWorkerUpdates(const Step& step) {
  int64_t dispatches = 0;
  for (const auto& [channel, update] : step.worker_updates) {
    dispatches += std::ssize(update.dispatches);
    const auto sequence = sequences_.extract(channel);
    Require(update.acknowledged == (sequence ? sequence.mapped() : 0), "link ",
            channel, " gets a wrong acknowledgement");
    if (!channels_.contains(channel)) continue;
    Worker& worker = workers_.at(channels_.at(channel));
    worker.told_of_backlog = update.backlog.value_or(worker.told_of_backlog);
    worker.suspects = update.suspects.value_or(worker.suspects);
    if (!update.stuck_limits.empty()) ++coverage_["new stuck limit"];
    if (update.backlog && worker.slots() == 0 && worker.credit.shared())
      ++coverage_["backlog at a shared worker"];
    const auto holder = [&](const Ticket& ticket) -> Job* {
      if (!jobs_.contains(ticket.job)) return nullptr;
      Job& job = jobs_.at(ticket.job);
      const bool current = IsHeld(job.last) &&
                           job.last.ticket() == ticket.number &&
                           job.last.worker() == worker.identity.id();
      return current ? &job : nullptr;
    };
    for (const Ticket& ticket : update.stops) {
      Job* job = holder(ticket);
      if (job == nullptr) continue;
      Require(job->last.stop() != Change::NOT_STOPPED, "job ", ticket.job,
              " is stopped for no reason");
      job->attempt.stopped_on = channel;
    }
    for (const Ticket& ticket : update.recalls) {
      Job* job = holder(ticket);
      if (job == nullptr) continue;
      job->attempt.recalled_on = channel;
      ++coverage_[paused_.contains(job->job_class.queue)
                      ? "recalled for a pause"
                  : IsSuspended(job->job_class)
                      ? "recalled for a suspended client"
                  : HasLenders(worker) ? "recalled for a lender"
                                       : "recalled from a slow worker"];
    }
    for (const auto& [ticket, wait] : update.lendings) {
      if (Job* job = holder(ticket)) {
        job->attempt.lending = wait == NestedWait::kExcused;
        job->attempt.deadlocked = wait == NestedWait::kDeadlocked;
        job->attempt.progressed = now_.steady;
      }
      if (wait == NestedWait::kNone) ++coverage_["lender that goes on"];
    }
    for (const auto& [ticket, suspended] : update.suspensions) {
      if (Job* job = holder(ticket)) job->attempt.suspended = suspended;
      if (suspended) ++coverage_["suspended attempt"];
    }
  }
  Require(sequences_.empty(), "a message is not acknowledged");
  Require(dispatches == assignments_, "a job is sent and not assigned");
}

bool RuleChecker::MustGo(const Worker& worker) const {
  const bool leased = !worker.identity.local() || !worker.channel;
  return worker.said_goodbye || worker.died_with_master ||
         (leased && now_.steady >= worker.last_heard + kLease);
}

void RuleChecker::EndLeases(const Step& step) {
  for (auto& [id, worker] : workers_) {
    if (!worker.channel || !MustGo(worker)) continue;
    Require(step.worker_updates.contains(worker.channel) &&
                step.worker_updates.at(worker.channel).close,
            worker.identity.instance(), " keeps its channel past its lease");
    Connect(worker, ChannelId());
  }
}

void RuleChecker::CheckDepartures(const Step& step) {
  for (const record::Worker& identity : step.commit.workers) {
    if (!identity.gone()) continue;
    const Worker& worker = workers_.at(identity.id());
    Require(MustGo(worker), identity.instance(), " is dropped in its lease");
    Require(worker.held == 0, identity.instance(), " takes jobs with it");
    workers_.erase(identity.id());
    for (auto& [scope, strikes] : strikes_) {
      if (scope.second == identity.name()) strikes.least = 0;
    }
  }
}

void RuleChecker::CheckLeases(Duration wake) const {
  for (const auto& [id, worker] : workers_) {
    const std::string& instance = worker.identity.instance();
    Require(!MustGo(worker), instance, " outlives its lease");
    Require((worker.identity.local() && worker.channel) ||
                wake <= worker.last_heard + kLease - now_.steady,
            "the scheduler would sleep past the lease of ", instance);
    Require(!worker.told_of_backlog || SizesMatter() ||
                (!worker.has_free_slot() && !waiting_.empty()),
            instance, " is told of a backlog that there is not");
  }
}

// Checks that the worker has been told all that it must know of a held attempt.
// A disconnected worker is told when it reconnects.
void RuleChecker::CheckHeld(JobId id, const Job& job, bool slot_free,
                            Duration wake) const {
  const Worker& worker = workers_.at(job.last.worker());
  const Attempt& attempt = job.attempt;
  if (!worker.channel) return;
  Require(job.last.stop() == Change::NOT_STOPPED ||
              attempt.stopped_on == worker.channel,
          "the worker of job ", id, " is not told to stop it");
  Require(attempt.suspended ==
              (IsSuspended(job.job_class) && worker.offer.manages_streams()),
          "job ", id, " is not suspended and continued with its client");
  Require(!(attempt.lending || attempt.deadlocked) || MayBeLending(job), "job ",
          id, " is said to lend, and waits for nothing");
  if (job.last.hold() == Change::SENT &&
      attempt.recalled_on != worker.channel) {
    Require(!IsSuspended(job.job_class), "job ", id,
            " is not taken back though its client is suspended");
    Require(!paused_.contains(job.job_class.queue), "job ", id,
            " is not taken back though its queue is paused");
    const bool queued = attempt.sent_ahead &&
                        attempt.sent_on == worker.channel &&
                        worker.free().millicpus < 0 && !HasLenders(worker);
    Require(!queued || !slot_free ||
                wake <= worker.last_turnover + kRecallWithin - now_.steady,
            "job ", id, " is left behind slow ones though a slot is free");
  }
  if (job.last.hold() != Change::SENT && !worker.offer.has_watchdog())
    CheckMasterTimeouts(id, job, wake);
}

// Checks the timeouts that the master applies for a worker without a watchdog.
// It uses only the job's own choices, which no reload changes.
void RuleChecker::CheckMasterTimeouts(JobId id, const Job& job,
                                      Duration wake) const {
  const Attempt& attempt = job.attempt;
  const SteadyTime connected_at = workers_.at(job.last.worker()).connected_at;
  const auto require_wake = [&](SteadyTime since,
                                std::optional<Duration> limit) {
    Require(!limit || wake <= since + *limit - now_.steady,
            "the master would sleep past a limit of job ", id);
  };
  const bool running = job.last.hold() == Change::RUNNING;
  if (job.last.stop() != Change::NOT_STOPPED) {
    if (running)
      require_wake(std::max(attempt.stopping_since, connected_at), kTimeToStop);
    return;
  }
  const PolicyChoices& own = job.job_class.choices;
  if (running && !attempt.lending)
    require_wake(std::max(attempt.progressed, connected_at), own.stall_after);
  // After a restart the master can measure the run time only by the wall clock.
  if (clock_was_set_ && restarted_ >= attempt.started) return;
  require_wake(job.changed, own.timeout);
  if (running) require_wake(job.changed, own.stuck_after);
}

bool RuleChecker::MayHaveRunFor(const Job& job, Duration limit) const {
  return limit > Duration(0) &&
         (now_.steady >= job.attempt.started + limit ||
          (clock_was_set_ && restarted_ >= job.attempt.started));
}

bool RuleChecker::MayBeCalledStuck(const Job& job,
                                   v1::Diagnosis::Cause cause) const {
  if (cause == v1::Diagnosis::UNSTOPPABLE) {
    return job.last.stop() != Change::NOT_STOPPED &&
           now_.steady >= job.attempt.stopping_since + kTimeToStop;
  }
  if (workers_.at(job.last.worker()).offer.has_watchdog()) return false;
  const Policy policy = catalog_->PolicyFor(job.job_class);
  const Duration stuck_after =
      policy.stuck_when_overdue ? kSoonestOverdue : policy.stuck_after;
  return cause == v1::Diagnosis::OVERDUE
             ? MayHaveRunFor(job, stuck_after)
             : !job.attempt.lending &&
                   now_.steady >= job.attempt.progressed + policy.stall_after;
}

}  // namespace drover::sim
