#include "tests/sim/fake_worker.h"

#include <algorithm>
#include <utility>

namespace drover::sim {
namespace {

bool operator==(const Ticket& a, const Ticket& b) {
  return a.job == b.job && a.number == b.number;
}

bool operator==(const v1::Credit& a, const v1::Credit& b) {
  return a.running() == b.running() && a.ahead() == b.ahead() &&
         a.draining() == b.draining() && a.degraded() == b.degraded() &&
         a.shared() == b.shared() && a.slots() == b.slots();
}

bool IsAbout(const v1::Report& report, const Ticket& ticket) {
  return ticket == Ticket{JobId(report.job_id()), report.ticket()};
}

bool IsListed(const std::string& name, const SuspectList& suspects) {
  return suspects != nullptr && std::ranges::count(*suspects, name) > 0;
}

// The payload of stray reports. No job may ever end with it as its result.
constexpr char kStrayPayload[] = "stray";

}  // namespace

v1::WorkerMessage FakeWorker::FirstMessage() {
  std::vector<v1::Report> reports;
  for (const Sent& sent : std::exchange(unacknowledged_, {}))
    reports.insert(reports.end(), sent.reports.begin(), sent.reports.end());
  unsent_.insert(unsent_.begin(), reports.begin(), reports.end());
  offer_stated_ = backlog_ = goodbye_ = false;
  suspects_ = nullptr;
  connected_at_ = world_.now;
  ForgetAttempts();

  v1::WorkerMessage message;
  if (world_.random.Percent(50)) message = Flush();
  AddOfferAndCredit(message);
  *message.mutable_credit() = Credit();
  v1::Hello& hello = *message.mutable_hello();
  hello.set_name(options_.name);
  hello.set_instance(options_.instance);
  hello.set_connection(++connection_);
  hello.set_takeover(takeover_);
  const auto hold = [&](int64_t job, uint32_t number) {
    v1::Ticket& ticket = *hello.add_held();
    ticket.set_job_id(job);
    ticket.set_ticket(number);
  };
  for (const Attempt& attempt : attempts_)
    hold(attempt.order.ticket.job.value(), attempt.order.ticket.number);
  for (const Ticket& ticket : abandoned_)
    hold(ticket.job.value(), ticket.number);
  for (const Leftover& leftover : leftovers_)
    hold(leftover.ticket.job.value(), leftover.ticket.number);
  for (const v1::Report& report :
       unacknowledged_.empty() ? unsent_ : unacknowledged_.front().reports) {
    if (report.kind() == v1::Report::ENDED ||
        report.kind() == v1::Report::RETURNED) {
      hold(report.job_id(), report.ticket());
    }
  }
  return message;
}

// Forgets some attempts, but only ones that the master knows to have started.
void FakeWorker::ForgetAttempts() {
  attempts_.remove_if([this](const Attempt& attempt) {
    const Ticket& ticket = attempt.order.ticket;
    const auto is_about = [&](const v1::Report& report) {
      return IsAbout(report, ticket);
    };
    if (!attempt.started || std::ranges::any_of(unsent_, is_about) ||
        world_.healed || !world_.random.Percent(4)) {
      return false;
    }
    world_.jobs.at(ticket.job).running = false;
    std::erase_if(world_.tickets,
                  [&](const Ticket& other) { return other == ticket; });
    if (world_.random.Percent(50)) AddReport(ticket, v1::Report::RETURNED);
    return true;
  });
}

std::optional<v1::WorkerMessage> FakeWorker::NextMessage() {
  if (goodbye_) return std::nullopt;
  const bool leaving = drain_end_ && world_.now >= *drain_end_;
  const bool heartbeat =
      !options_.local && world_.now >= last_sent_ + kLease / 5;
  if (unsent_.empty() && !leaving && !heartbeat && offer_stated_ &&
      Credit() == stated_credit_) {
    return std::nullopt;
  }
  return Flush();
}

// Adds the offer and the credit, if they have changed.
void FakeWorker::AddOfferAndCredit(v1::WorkerMessage& message) {
  if (!std::exchange(offer_stated_, true)) {
    *message.mutable_offer() = options_.offer;
    message.mutable_offer()->set_has_watchdog(options_.has_watchdog);
    message.mutable_offer()->set_manages_streams(options_.manages_streams);
    message.mutable_offer()->set_runs_beyond_slots(options_.runs_beyond_slots);
  }
  if (const v1::Credit credit = Credit(); credit != stated_credit_)
    *message.mutable_credit() = stated_credit_ = credit;
}

v1::WorkerMessage FakeWorker::Flush() {
  v1::WorkerMessage message;
  if (drain_end_ && world_.now >= *drain_end_) {
    for (const Attempt& attempt : attempts_)
      abandoned_.push_back(attempt.order.ticket);
    Die();
    goodbye_ = true;
    message.set_goodbye(true);
  }
  AddOfferAndCredit(message);
  message.mutable_reports()->Add(unsent_.begin(), unsent_.end());
  message.set_sequence(++sequence_);
  last_sent_ = world_.now;
  unacknowledged_.push_back(
      {sequence_, world_.now, std::exchange(unsent_, {})});
  return message;
}

void FakeWorker::Receive(const WorkerUpdate& update) {
  if (update.welcome) {
    lease_end_ = connected_at_ + kLease;
    takeover_ = v1::Hello::TAKEOVER_UNSPECIFIED;
  }
  while (!unacknowledged_.empty() &&
         unacknowledged_.front().sequence <= update.acknowledged) {
    lease_end_ = unacknowledged_.front().time + kLease;
    unacknowledged_.pop_front();
  }
  if (goodbye_) return;
  backlog_ = update.backlog.value_or(backlog_);
  suspects_ = update.suspects.value_or(suspects_);
  for (const Dispatch& order : update.dispatches) {
    Require(!Has(order.ticket), "job ", order.ticket.job,
            " is sent under a ticket that the worker already has");
    attempts_.push_back({order});
    world_.tickets.push_back(order.ticket);
    if (world_.tickets.size() > 16) world_.tickets.pop_front();
  }
  for (const auto& [ticket, limit] : update.stuck_limits) {
    for (Attempt& attempt : attempts_) {
      if (attempt.order.ticket == ticket) attempt.order.stuck_after = limit;
    }
  }
  for (const Ticket& ticket : update.stops) {
    Return(ticket);
    for (Attempt& attempt : attempts_) {
      if (!(attempt.order.ticket == ticket)) continue;
      // An unkillable attempt goes on after it has been told to stop.
      if (!std::exchange(attempt.stopping, true) && !options_.has_watchdog) {
        attempt.hang_end = world_.now + world_.random.Millis(0, 30'000);
        attempt.unkillable = world_.random.Percent(80);
      }
    }
    for (Leftover& leftover : leftovers_)
      leftover.stopping = leftover.stopping || leftover.ticket == ticket;
  }
  for (const Ticket& ticket : update.recalls) Return(ticket);
}

void FakeWorker::Work() {
  if (!options_.local && world_.now >= lease_end_) {
    ReturnAll();
    for (const Attempt& attempt : std::exchange(attempts_, {}))
      End(attempt, v1::Failure::WORKER_LOST);
  }
  // A worker may return assignments that it has not started at any time.
  if (drain_end_ || world_.random.Percent(1)) ReturnAll();
  attempts_.remove_if(
      [this](Attempt& attempt) { return attempt.started && Advance(attempt); });
  EndLeftovers();
  if (options_.shared) ShareSlots();
  StartAttempts();
}

void FakeWorker::StartAttempts() {
  Size free{Credit().running() * kMillicpusPerSlot,
            options_.offer.memory_bytes(), options_.offer.gpus()};
  for (const Attempt& attempt : attempts_) {
    Size size = attempt.order.size;
    if (attempt.in_limbo) size.millicpus = kMillicpusPerSlot;
    if (attempt.started) free -= size;
  }
  attempts_.remove_if([&](Attempt& attempt) {
    const Size& size = attempt.order.size;
    if (attempt.started ||
        (!attempt.order.beyond_slots && size.millicpus > free.millicpus))
      return false;
    if (ReturnForSuspect(attempt)) return true;
    Require(Size{0, size.memory_bytes, size.gpus}.FitsIn(free), "job ",
            attempt.order.ticket.job, " gets memory or GPUs that are in use");
    free -= size;
    Start(attempt);
    return false;
  });
}

// The other master always wants slots, so this one gets any only by saying that
// it has a backlog.
void FakeWorker::ShareSlots() {
  if (backlog_) {
    if (world_.random.Percent(30)) lent_ = std::max(lent_ - 1, 0);
  } else if (std::ssize(attempts_) < Credit().running() &&
             world_.random.Percent(15)) {
    ++lent_;
  }
}

void FakeWorker::EndLeftovers() {
  std::erase_if(leftovers_, [this](const Leftover& leftover) {
    if (!leftover.stopping || !world_.random.Percent(4)) return false;
    AddReport(leftover.ticket, v1::Report::ENDED)
        .mutable_result()
        ->set_payload(kStrayPayload);
    return true;
  });
}

void FakeWorker::Reload(v1::Offer offer) {
  // A machine loses no memory or GPUs, so it must never be short of them.
  offer.set_memory_bytes(
      std::max(offer.memory_bytes(), options_.offer.memory_bytes()));
  offer.set_gpus(std::max(offer.gpus(), options_.offer.gpus()));
  options_.offer = std::move(offer);
  offer_stated_ = false;
}

void FakeWorker::AddForeignAttempt(Ticket ticket) {
  leftovers_.push_back({ticket});
}

void FakeWorker::SendStrayReport() {
  if (world_.tickets.empty() || drain_end_) return;
  const Ticket ticket = world_.random.Pick(world_.tickets);
  if (Has(ticket)) return;
  const auto kind = static_cast<v1::Report::Kind>(
      world_.random.Between(v1::Report::STARTED, v1::Report::DIAGNOSED));
  AddReport(ticket, kind).mutable_result()->set_payload(kStrayPayload);
}

void FakeWorker::Drain(Duration grace) {
  if (!drain_end_) drain_end_ = world_.now + grace;
}

void FakeWorker::Die() {
  for (const Attempt& attempt : std::exchange(attempts_, {})) {
    if (attempt.started)
      world_.jobs.at(attempt.order.ticket.job).running = false;
  }
}

bool FakeWorker::TakeOver() {
  if (drain_end_) return false;
  // Only a worker whose every start is known may say that it has restarted.
  const bool orderly = unsent_.empty() && unacknowledged_.empty() &&
                       takeover_ != v1::Hello::AFTER_CRASH;
  takeover_ = orderly && world_.random.Percent(60) ? v1::Hello::AFTER_RESTART
                                                   : v1::Hello::AFTER_CRASH;
  attempts_.remove_if([this](const Attempt& attempt) {
    if (attempt.started && world_.random.Percent(70)) return false;
    const Ticket& ticket = attempt.order.ticket;
    if (attempt.started) world_.jobs.at(ticket.job).running = false;
    const auto is_about = [&](const v1::Report& report) {
      return IsAbout(report, ticket);
    };
    std::erase_if(unsent_, is_about);
    for (Sent& sent : unacknowledged_) std::erase_if(sent.reports, is_about);
    std::erase_if(world_.tickets,
                  [&](const Ticket& other) { return other == ticket; });
    return true;
  });
  return true;
}

bool FakeWorker::ReturnForSuspect(const Attempt& attempt) {
  const World::Job& job = world_.jobs.at(attempt.order.ticket.job);
  if (!options_.honours_suspects || !job.names_cause ||
      !IsListed(job.cause, suspects_) ||
      IsListed(job.cause, attempt.order.allowed_suspects))
    return false;
  AddReport(attempt.order.ticket, v1::Report::RETURNED).set_suspect(job.cause);
  return true;
}

std::string FakeWorker::SuspectOf(const Attempt& attempt) const {
  const World::Job& job = world_.jobs.at(attempt.order.ticket.job);
  return options_.honours_suspects && job.names_cause && attempt.met_dead_cause
             ? job.cause
             : "";
}

void FakeWorker::Start(Attempt& attempt) {
  const JobId id = attempt.order.ticket.job;
  World::Job& job = world_.jobs.at(id);
  Require(!std::exchange(job.running, true), "job ", id, " overlaps itself");
  Require(job.attempts.insert(attempt.order.attempt).second, "job ", id,
          " runs attempt ", attempt.order.attempt, " a second time");
  Require(!job.at_most_once || std::ssize(job.attempts) <= job.reschedules + 1,
          "job ", id, " is at_most_once, and runs twice");

  Random& random = world_.random;
  attempt.started = true;
  attempt.start = attempt.last_progress = attempt.hang_end = world_.now;
  if (!world_.healed && random.Percent(15))
    attempt.hang_end += random.Millis(500, 15'000);
  attempt.end = attempt.hang_end + job.quiet_for;
  if (random.Percent(60)) attempt.end += random.Millis(0, 2500);
  attempt.unkillable = random.Percent(40);
  AddReport(attempt.order.ticket, v1::Report::STARTED);
}

bool FakeWorker::Advance(Attempt& attempt) {
  const auto is_dead = [this](const std::string& resource) {
    return world_.IsDead(resource, options_.name);
  };
  const World::Job& job = world_.jobs.at(attempt.order.ticket.job);
  attempt.met_dead_cause =
      is_dead(job.cause) || (attempt.met_dead_cause && world_.hangs_are_final);
  // Most runs are healed too soon for the master to find a stop ignored.
  const bool may_hang = !world_.healed || attempt.stopping;
  const bool hanging = (may_hang && world_.now < attempt.hang_end) ||
                       world_.now < attempt.start + job.quiet_for ||
                       attempt.met_dead_cause ||
                       std::ranges::any_of(job.resources, is_dead);
  if (attempt.stopping && !(hanging && attempt.unkillable)) {
    End(attempt, v1::Failure::SIGNAL);
    return true;
  }
  const Duration timeout =
      options_.has_watchdog ? attempt.order.timeout : Duration(0);
  if (timeout > Duration(0) && world_.now - attempt.start >= timeout &&
      !(hanging && attempt.unkillable)) {
    End(attempt, v1::Failure::TIMED_OUT);
    return true;
  }
  if (!hanging && world_.now >= attempt.end) {
    const bool fails = !world_.healed && world_.random.Percent(20);
    End(attempt,
        fails ? v1::Failure::EXIT_CODE : v1::Failure::REASON_UNSPECIFIED);
    return true;
  }
  if (!hanging) attempt.last_progress = world_.now;
  if (!hanging && world_.random.Percent(2)) {
    AddReport(attempt.order.ticket, v1::Report::PROGRESS)
        .mutable_progress()
        ->set_note(Signature(attempt.order.ticket.job, attempt.order.attempt));
  }
  if (options_.has_watchdog) Watch(attempt);
  return false;
}

void FakeWorker::Watch(Attempt& attempt) {
  const auto past = [this](Duration since, Duration limit) {
    return limit > Duration(0) && world_.now - since >= limit;
  };
  const bool stuck = attempt.stopping ||
                     past(attempt.start, attempt.order.stuck_after) ||
                     past(attempt.last_progress, attempt.order.stall_after);
  if (std::exchange(attempt.stuck, stuck) != stuck) {
    v1::Report& report = AddReport(
        attempt.order.ticket, stuck ? v1::Report::STUCK : v1::Report::MOVING);
    if (stuck) {
      report.mutable_diagnosis()->set_summary("it hangs");
      report.set_suspect(SuspectOf(attempt));
    }
    if (stuck && world_.random.Percent(30)) {
      AddReport(attempt.order.ticket, v1::Report::DIAGNOSED)
          .mutable_diagnosis()
          ->set_summary("it hangs, and here are its stacks");
    }
  }
  if (stuck && Count(&Attempt::in_limbo) < options_.max_limbo)
    attempt.in_limbo = true;
}

void FakeWorker::End(const Attempt& attempt, v1::Failure::Reason reason) {
  const Ticket& ticket = attempt.order.ticket;
  world_.jobs.at(ticket.job).running = false;
  // STARTED may be left out when ENDED is in the same message.
  if (!unsent_.empty() && IsAbout(unsent_.back(), ticket) &&
      unsent_.back().kind() == v1::Report::STARTED) {
    unsent_.pop_back();
  }
  v1::Report& report = AddReport(ticket, v1::Report::ENDED);
  report.set_stopped(attempt.stopping);
  v1::Result& result = *report.mutable_result();
  if (reason != v1::Failure::REASON_UNSPECIFIED)
    result.mutable_failure()->set_reason(reason);
  if (world_.jobs.at(ticket.job).has_input) {
    result.set_input_use(static_cast<v1::Result::InputUse>(
        world_.random.Between(0, v1::Result::InputUse_MAX)));
  }
  result.set_payload(Signature(ticket.job, attempt.order.attempt) +
                     std::string(world_.random.Percent(10) ? 1000 : 0, '\0'));
}

void FakeWorker::Return(const Ticket& ticket) {
  const auto is_waiting = [&](const Attempt& attempt) {
    return !attempt.started && attempt.order.ticket == ticket;
  };
  if (attempts_.remove_if(is_waiting) > 0)
    AddReport(ticket, v1::Report::RETURNED);
}

void FakeWorker::ReturnAll() {
  for (const Attempt& attempt : std::list(attempts_))
    Return(attempt.order.ticket);
}

bool FakeWorker::Has(const Ticket& ticket) const {
  return std::ranges::any_of(attempts_,
                             [&](const Attempt& attempt) {
                               return attempt.order.ticket == ticket;
                             }) ||
         std::ranges::any_of(leftovers_, [&](const Leftover& leftover) {
           return leftover.ticket == ticket;
         });
}

v1::Report& FakeWorker::AddReport(const Ticket& ticket, v1::Report::Kind kind) {
  v1::Report& report = unsent_.emplace_back();
  report.set_job_id(ticket.job.value());
  report.set_ticket(ticket.number);
  report.set_kind(kind);
  return report;
}

int32_t FakeWorker::Count(bool Attempt::* flag) const {
  return static_cast<int32_t>(std::ranges::count(attempts_, true, flag));
}

v1::Credit FakeWorker::Credit() const {
  v1::Credit credit;
  const int32_t limbo = Count(&Attempt::in_limbo);
  const int32_t own = std::max(options_.slots - lent_, 0);
  credit.set_running(own + limbo);
  credit.set_ahead(own > 0 ? options_.ahead : 0);
  credit.set_shared(own < options_.slots);
  credit.set_degraded(Count(&Attempt::stuck) > limbo);
  credit.set_draining(drain_end_.has_value());
  if (options_.states_size) {
    credit.set_slots(options_.slots);
    credit.set_max_limbo(options_.max_limbo);
  }
  return credit;
}

}  // namespace drover::sim
