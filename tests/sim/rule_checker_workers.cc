// The rules of the channel: what workers say, and what they are told.

#include <algorithm>

#include "tests/sim/rule_checker.h"

namespace drover::sim {
namespace {

constexpr Duration kRecallWithin = std::chrono::milliseconds(20);
constexpr Duration kTimeToStop = std::chrono::seconds(10);

const Letter& LetterTo(LinkId link, const Step& step) {
  Require(step.letters.contains(link), "link ", link, " gets no answer");
  return step.letters.at(link);
}

}  // namespace

void Referee::Hear(const input::FromWorker& from, const Step& step) {
  const v1::WorkerMessage& message = from.message;
  Worker* worker = nullptr;
  if (message.has_hello()) {
    worker = Greet(from, step);
  } else if (links_.contains(from.link)) {
    worker = &workers_.at(links_.at(from.link));
  }
  if (worker == nullptr) return;
  worker->last_heard = now_.steady;
  if (message.has_offer()) worker->offer = message.offer();
  if (message.has_credit()) worker->credit = message.credit();
  for (const v1::Report& report : message.reports()) Hear(*worker, report);
  if (message.sequence() != 0) sequences_[from.link] = message.sequence();
  if (!message.goodbye()) return;
  worker->said_goodbye = true;
  Connect(*worker, LinkId());
}

Referee::Worker* Referee::Greet(const input::FromWorker& from,
                                const Step& step) {
  const v1::Hello& hello = from.message.hello();
  const Letter& letter = LetterTo(from.link, step);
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
    ++sightings_[worker.expelled ? "hello of the expelled" : "overtaken hello"];
    Require(letter.close && !letter.welcome, hello.instance(),
            " is let in on a channel that must be refused");
    return nullptr;
  }
  Require(letter.welcome, hello.instance(), " is not welcomed");
  if (worker.link) {
    ++sightings_["second channel"];
    Require(LetterTo(worker.link, step).close.has_value(), hello.instance(),
            " has two channels");
  }
  Connect(worker, from.link);
  worker.connection = hello.connection();
  worker.greeted = now_.steady;
  worker.tickets.clear();
  for (const v1::Ticket& ticket : hello.held())
    worker.tickets.emplace(ticket.job_id(), ticket.ticket());

  std::set<std::pair<int64_t, uint32_t>> foreign = worker.tickets;
  for (const JobId id : open_) {
    const Change& last = jobs_.at(id).last;
    if (!IsHeld(last) || last.worker() != worker.identity.id()) continue;
    if (foreign.erase({id.value(), last.ticket()}) > 0) continue;
    news_[id].over = true;
    ++sightings_[last.hold() == Change::SENT ? "lost on the way" : "mislaid"];
  }
  for (const Ticket& ticket : letter.stops)
    foreign.erase({ticket.job.value(), ticket.number});
  Require(foreign.empty(), hello.instance(),
          " is left to run what the master does not know");
  return &worker;
}

void Referee::Hear(Worker& worker, const v1::Report& report) {
  const JobId id(report.job_id());
  const Change* last = jobs_.contains(id) ? &jobs_.at(id).last : nullptr;
  if (last == nullptr || !IsHeld(*last) ||
      last->worker() != worker.identity.id() ||
      last->ticket() != report.ticket() || news_[id].over) {
    ++sightings_["report that must be ignored"];
    return;
  }
  News& news = news_[id];
  const v1::Report::Kind kind = report.kind();
  news.alive = news.alive || kind != v1::Report::RETURNED;
  news.stuck = news.stuck || kind == v1::Report::STUCK;
  news.moving = news.moving || kind == v1::Report::MOVING;
  if (kind == v1::Report::PROGRESS) {
    news.progress = true;
    jobs_.at(id).attempt.progressed = now_.steady;
  }
  news.over = kind == v1::Report::ENDED || kind == v1::Report::RETURNED;
  if (kind == v1::Report::STUCK || kind == v1::Report::MOVING)
    news.verdict = kind;
  if (kind != v1::Report::ENDED) return;
  news.ended = true;
  news.reason = report.result().failure().reason();
  news.stopped = report.stopped();
  worker.last_turnover = now_.steady;
}

void Referee::HearClosed(const input::LinkClosed& closed) {
  if (!links_.contains(closed.link)) return;
  Worker& worker = workers_.at(links_.at(closed.link));
  Connect(worker, LinkId());
  if (worker.identity.local()) {
    worker.last_heard = now_.steady;
  } else {
    worker.expelled = closed.broke_protocol;
  }
}

void Referee::Connect(Worker& worker, LinkId link) {
  links_.erase(worker.link);
  worker.link = link;
  worker.told_of_backlog = false;
  if (link) links_[link] = worker.identity.id();
}

// Only an attempt's own worker, or the clock, can move it on.
void Referee::CheckCause(const Job& job, const Change& change) {
  const JobId id(change.job_id());
  const Change::Hold from = job.last.hold();
  const bool has_watchdog = workers_.at(change.worker()).offer.has_watchdog();
  if (change.stop() == Change::TIMEOUT && job.last.stop() != Change::TIMEOUT) {
    ++sightings_["timed out by the master's clock"];
    Require(job.last.stop() == Change::NOT_STOPPED &&
                MayHaveRunFor(job, catalog_->PolicyFor(job.profile).timeout),
            "job ", id, " is stopped before its timeout");
  }
  if (change.hold() == from) return;
  const News news = news_.contains(id) ? news_.at(id) : News();
  bool caused = false;
  if (change.hold() == Change::RUNNING) {
    caused = from == Change::SENT
                 ? news.alive
                 : news.moving || (news.progress && !has_watchdog);
  } else if (change.hold() == Change::HUNG && news.stuck) {
    caused = true;
  } else if (change.hold() == Change::HUNG) {
    const v1::Diagnosis::Cause cause = change.diagnosis().cause();
    ++sightings_[v1::Diagnosis::Cause_Name(cause) + " by the master's clock"];
    caused = MayBeCalledStuck(job, cause);
  } else if (change.hold() == Change::NOT_HELD) {
    caused = news.over || MustGo(workers_.at(change.worker()));
  }
  Require(caused, "job ", id, " goes from ", Change::Hold_Name(from), " to ",
          Change::Hold_Name(change.hold()), " without a word from its worker");
  if (IsHeld(change) || !news.ended) return;
  v1::Failure::Reason reason = news.reason;
  if (news.stopped && job.last.stop() == Change::KILL)
    reason = v1::Failure::KILLED_STUCK;
  if (news.stopped && job.last.stop() == Change::TIMEOUT)
    reason = v1::Failure::TIMED_OUT;
  Require(change.has_result() && change.result().failure().reason() == reason,
          "job ", id, " does not end as its worker says");
}

void Referee::CheckNewsHeeded() const {
  for (const auto& [id, news] : news_) {
    const Change& last = jobs_.at(id).last;
    if (jobs_.at(id).attempt.sent_in == steps_ || !IsHeld(last)) continue;
    const bool should_move = news.verdict == v1::Report::MOVING &&
                             last.stop() == Change::NOT_STOPPED;
    Require(!news.over && last.hold() != Change::SENT &&
                (news.verdict != v1::Report::STUCK ||
                 last.hold() == Change::HUNG) &&
                (!should_move || last.hold() == Change::RUNNING),
            "a report on job ", id, " is ignored");
  }
}

void Referee::ReadLetters(const Step& step) {
  int64_t dispatches = 0;
  for (const auto& [link, letter] : step.letters) {
    dispatches += std::ssize(letter.dispatches);
    const auto sequence = sequences_.extract(link);
    Require(letter.acknowledged == (sequence ? sequence.mapped() : 0), "link ",
            link, " gets a wrong acknowledgement");
    if (!links_.contains(link)) continue;
    Worker& worker = workers_.at(links_.at(link));
    worker.told_of_backlog = letter.backlog.value_or(worker.told_of_backlog);
    if (letter.backlog && worker.slots() == 0 && worker.credit.shared())
      ++sightings_["backlog at a shared worker"];
    const auto holder = [&](const Ticket& ticket) -> Job* {
      if (!jobs_.contains(ticket.job)) return nullptr;
      Job& job = jobs_.at(ticket.job);
      const bool current = IsHeld(job.last) &&
                           job.last.ticket() == ticket.number &&
                           job.last.worker() == worker.identity.id();
      return current ? &job : nullptr;
    };
    for (const Ticket& ticket : letter.stops) {
      Job* job = holder(ticket);
      if (job == nullptr) continue;
      Require(job->last.stop() != Change::NOT_STOPPED, "job ", ticket.job,
              " is stopped for no reason");
      job->attempt.stopped_on = link;
    }
    for (const Ticket& ticket : letter.recalls) {
      Job* job = holder(ticket);
      if (job == nullptr) continue;
      job->attempt.recalled_on = link;
      ++sightings_[paused_.contains(job->profile.queue) ? "recalled for a pause"
                   : IsSuspended(job->profile)
                       ? "recalled for a suspended client"
                       : "recalled from a slow worker"];
    }
    for (const auto& [ticket, suspended] : letter.suspensions) {
      if (Job* job = holder(ticket)) job->attempt.suspended = suspended;
      if (suspended) ++sightings_["suspended attempt"];
    }
  }
  Require(sequences_.empty(), "a message is not acknowledged");
  Require(dispatches == assignments_, "a job is sent and not assigned");
}

bool Referee::MustGo(const Worker& worker) const {
  const bool leased = !worker.identity.local() || !worker.link;
  return worker.said_goodbye || worker.died_with_master ||
         (leased && now_.steady >= worker.last_heard + kLease);
}

void Referee::EndLeases(const Step& step) {
  for (auto& [id, worker] : workers_) {
    if (!worker.link || !MustGo(worker)) continue;
    Require(step.letters.contains(worker.link) &&
                step.letters.at(worker.link).close,
            worker.identity.instance(), " keeps its channel past its lease");
    Connect(worker, LinkId());
  }
}

void Referee::SeeOff(const Step& step) {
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

void Referee::CheckLeases(Duration wake) const {
  for (const auto& [id, worker] : workers_) {
    const std::string& instance = worker.identity.instance();
    Require(!MustGo(worker), instance, " outlives its lease");
    Require((worker.identity.local() && worker.link) ||
                wake <= worker.last_heard + kLease - now_.steady,
            "the scheduler would sleep past the lease of ", instance);
    Require(!worker.told_of_backlog ||
                (!worker.has_free_slot() && !waiting_.empty()),
            instance, " is told of a backlog that there is not");
  }
}

// A worker that is away is told everything when it comes back.
void Referee::CheckHeld(JobId id, const Job& job, bool slot_free,
                        Duration wake) const {
  const Worker& worker = workers_.at(job.last.worker());
  const Attempt& attempt = job.attempt;
  if (!worker.link) return;
  Require(job.last.stop() == Change::NOT_STOPPED ||
              attempt.stopped_on == worker.link,
          "the worker of job ", id, " is not told to stop it");
  Require(attempt.suspended ==
              (IsSuspended(job.profile) && worker.offer.manages_streams()),
          "job ", id, " is not suspended and continued with its client");
  if (job.last.hold() == Change::SENT && attempt.recalled_on != worker.link) {
    Require(!IsSuspended(job.profile), "job ", id,
            " is not taken back though its client is suspended");
    Require(!paused_.contains(job.profile.queue), "job ", id,
            " is not taken back though its queue is paused");
    const bool queued = attempt.sent_ahead && attempt.sent_on == worker.link &&
                        worker.held > worker.slots();
    Require(!queued || !slot_free ||
                wake <= worker.last_turnover + kRecallWithin - now_.steady,
            "job ", id, " is left behind slow ones though a slot is free");
  }
  if (job.last.hold() != Change::SENT && !worker.offer.has_watchdog())
    CheckBackstop(id, job, wake);
}

// It goes by the job's own choices, which no reload changes.
void Referee::CheckBackstop(JobId id, const Job& job, Duration wake) const {
  const Attempt& attempt = job.attempt;
  const SteadyTime greeted = workers_.at(job.last.worker()).greeted;
  const auto require_wake = [&](SteadyTime since,
                                std::optional<Duration> limit) {
    Require(!limit || wake <= since + *limit - now_.steady,
            "the master would sleep past a limit of job ", id);
  };
  const bool running = job.last.hold() == Change::RUNNING;
  if (job.last.stop() != Change::NOT_STOPPED) {
    if (running)
      require_wake(std::max(attempt.stopping_since, greeted), kTimeToStop);
    return;
  }
  const PolicyChoices& own = job.profile.choices;
  if (running)
    require_wake(std::max(attempt.progressed, greeted), own.stall_after);
  // Across a restart there is only the wall clock to go by.
  if (clock_was_set_ && restarted_ >= attempt.started) return;
  require_wake(job.changed, own.timeout);
  if (running) require_wake(job.changed, own.stuck_after);
}

bool Referee::MayHaveRunFor(const Job& job, Duration limit) const {
  return limit > Duration(0) &&
         (now_.steady >= job.attempt.started + limit ||
          (clock_was_set_ && restarted_ >= job.attempt.started));
}

bool Referee::MayBeCalledStuck(const Job& job,
                               v1::Diagnosis::Cause cause) const {
  if (cause == v1::Diagnosis::UNSTOPPABLE) {
    return job.last.stop() != Change::NOT_STOPPED &&
           now_.steady >= job.attempt.stopping_since + kTimeToStop;
  }
  if (workers_.at(job.last.worker()).offer.has_watchdog()) return false;
  const Policy policy = catalog_->PolicyFor(job.profile);
  return cause == v1::Diagnosis::OVERDUE
             ? MayHaveRunFor(job, policy.stuck_after)
             : now_.steady >= job.attempt.progressed + policy.stall_after;
}

}  // namespace drover::sim
