#include "server/worker/master_session.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "client/base/time.h"
#include "server/model/random.h"

namespace drover::worker {
namespace {

constexpr size_t kInstanceBytes = 8;

template <typename Message>
AttemptKey KeyOf(const Message& message) {
  return {JobId(message.job_id()), message.ticket()};
}

template <typename Message>
void SetKey(const AttemptKey& key, Message& message) {
  message.set_job_id(key.first.value());
  message.set_ticket(key.second);
}

std::unique_ptr<v1::Report> NewReport(const AttemptKey& key,
                                      v1::Report::Kind kind) {
  auto report = std::make_unique<v1::Report>();
  SetKey(key, *report);
  report->set_kind(kind);
  return report;
}

// A job runs in a folder of its own, where a socket's relative path is no use.
std::string WithAbsolutePath(const std::string& address) {
  constexpr std::string_view kScheme = "unix:";
  if (!address.starts_with(kScheme)) return address;
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::absolute(address.substr(kScheme.size()), error);
  return error ? address : std::string(kScheme) + path.string();
}

}  // namespace

MasterSession::MasterSession(size_t number, std::string name,
                             std::shared_ptr<Endpoint> endpoint,
                             WorkerContext& context,
                             std::vector<TakenOver> taken_over)
    : number_(number),
      name_(name),
      context_(context),
      instance_(taken_over.empty() ? RandomHex(kInstanceBytes)
                                   : taken_over.front().note.instance()),
      connection_(std::move(name), std::move(endpoint),
                  {context.shared, &context.shared->mailbox},
                  context.shared->options.kill_grace, *this) {
  connection_.SetOffer(context_.registry->offer());
  if (!taken_over.empty()) TakeOver(std::move(taken_over));
}

MasterSession::~MasterSession() {
  // Withdraw first, or queued attempts would start in the slots that come free.
  for (const auto& [key, held] : attempts_) held.attempt->Withdraw();
  for (const auto& [key, held] : attempts_) {
    if (!IsLeftRunning(held)) {
      held.attempt->Abandon();
    } else if (drain_.acknowledged()) {
      held.attempt->MarkHandedOver();
    }
    context_.allotter.Release(held.attempt->allotment());
  }
  KeepSlotsIdle(0);
  // The next process will report those results again.
  if (hands_over_) connection_.ForgetUnacknowledged();
}

v1::Hello MasterSession::Hello() const {
  v1::Hello hello;
  hello.set_name(context_.shared->options.name);
  hello.set_instance(instance_);
  for (const auto& [key, held] : attempts_) SetKey(key, *hello.add_held());
  for (const AttemptKey& key : interrupted_) SetKey(key, *hello.add_held());
  return hello;
}

pool::TimePoint MasterSession::next_deadline() const {
  return std::min({lookahead_.next_update(), drain_.next_deadline(),
                   connection_.next_deadline(),
                   output_queries_.next_deadline()});
}

void MasterSession::BeginDrain(pool::TimePoint grace_ends) {
  drain_.Begin(grace_ends);
  ReturnUnstarted();
}

void MasterSession::LoseLease() {
  ReturnUnstarted();
  for (const auto& [key, held] : attempts_) held.attempt->LoseLease();
}

void MasterSession::Receive(v1::MasterMessage& message) {
  if (message.has_welcome() || message.has_backlog())
    backlog_ = message.backlog();
  if (message.has_welcome() || message.has_suspects()) {
    const auto& names = message.suspects().names();
    suspects_->Set({names.begin(), names.end()});
  }
  if (message.has_welcome()) {
    for (auto& [key, held] : attempts_) SetLending(held, {});
  }
  const auto apply_lendings = [&](bool lending) {
    for (const v1::Lending& change : message.lendings()) {
      if (change.lending() != lending) continue;
      const auto found = attempts_.find(KeyOf(change));
      if (found != attempts_.end()) SetLending(found->second, change);
    }
  };
  // A lender that goes on takes its CPUs back first, or a job that is sent
  // ahead in this message would start in them.
  apply_lendings(false);
  if (!message.assignments().empty()) Accept(message);
  if (message.has_welcome() || message.has_wanted())
    SetWanted(message.wanted());
  apply_lendings(true);
  // Withdraw queued attempts before stopping any, because a stop frees a slot.
  for (const v1::Ticket& ticket : message.recalls()) Return(KeyOf(ticket));
  for (const v1::Ticket& ticket : message.stops()) Return(KeyOf(ticket));
  for (const v1::Ticket& ticket : message.stops()) Stop(ticket);
  for (const v1::StuckLimit& limit : message.stuck_limits()) {
    if (Attempt* attempt = Find(KeyOf(limit)))
      attempt->SetStuckAfter(limit.stuck_after_ms());
  }
  for (v1::ClientUpdate& update : *message.mutable_client_updates()) {
    if (Attempt* attempt = Find(KeyOf(update)))
      attempt->ApplyClientUpdate(update);
  }
  for (const v1::Inspection& asked : message.inspections()) Inspect(asked);
}

void MasterSession::Stop(const v1::Ticket& ticket) {
  const auto found = attempts_.find(KeyOf(ticket));
  if (found == attempts_.end()) return;
  HeldAttempt& held = found->second;
  if (held.stop_delayed) return;
  if (!held.lacks_stacks) return held.attempt->StopForMaster(ticket.signal());
  // A job that is killed for being stuck should still show where it was.
  held.stop_delayed = true;
  context_.diagnosis_runner.Diagnose(
      held.attempt, held.attempt->stuck_state(), process::Depth::kWithStacks,
      [this, lifetime = connection_.lifetime(), attempt = held.attempt,
       signal = ticket.signal()](v1::Diagnosis diagnosis) {
        if (!lifetime.expired())
          ReportStacks(attempt->key(), std::move(diagnosis));
        attempt->StopForMaster(signal);
      });
}

Attempt* MasterSession::Find(const AttemptKey& key) const {
  const auto found = attempts_.find(key);
  return found == attempts_.end() ? nullptr : found->second.attempt.get();
}

std::shared_ptr<const AssignmentContext> MasterSession::NewAssignmentContext()
    const {
  const std::string& address = context_.shared->options.server_address;
  return std::make_shared<const AssignmentContext>(AssignmentContext{
      .shared = context_.shared,
      .registry = context_.registry,
      .session_number = number_,
      .lease = connection_.lease(),
      .suspects = suspects_,
      .instance = instance_,
      .server_address =
          address.empty() ? WithAbsolutePath(connection_.name()) : address,
      .master = name_,
      .replica_set = connection_.replica_set(),
      .master_is_connected = connection_.connected_flag()});
}

bool MasterSession::MayAccept(const v1::Assignment& assignment) const {
  const TaskRegistry* previous = context_.previous_registry.get();
  const bool no_longer_offered = previous != nullptr &&
                                 !context_.registry->Offers(assignment) &&
                                 previous->Offers(assignment);
  return !drain_.begun() && connection_.may_start_attempts() &&
         !no_longer_offered;
}

void MasterSession::Accept(v1::MasterMessage& message) {
  const auto assignment_context = NewAssignmentContext();
  last_served_ = ++context_.batches_received;
  std::vector<std::shared_ptr<pool::Task>> queued;
  queued.reserve(message.assignments().size());
  for (v1::Assignment& assignment : *message.mutable_assignments()) {
    const AttemptKey key = KeyOf(assignment);
    if (attempts_.contains(key)) continue;
    const Size size = SizeOf(assignment);
    std::optional<Allotment> allotment;
    if (MayAccept(assignment)) allotment = context_.allotter.Allot(size);
    if (!allotment) {
      connection_.Add(NewReport(key, v1::Report::RETURNED));
      continue;
    }
    // The master has had its turn, so its next large job waits behind others.
    if (wanted_.FitsIn(size)) wanted_since_ = last_served_;
    const std::shared_ptr<Attempt>& attempt =
        Hold(std::make_shared<Attempt>(assignment_context,
                                       std::move(assignment),
                                       *std::move(allotment)))
            .attempt;
    if (!attempt->assignment().beyond_slots()) {
      queued.push_back(attempt);
    } else if (context_.pool.StartNow(attempt) != pool::Admission::kAccepted) {
      ReportReturn(attempts_.find(key));
    }
  }
  KeepSlotsIdle(usage_.idle_slots());
  if (context_.pool.TrySubmit(queued) == pool::Admission::kAccepted) return;
  for (const auto& task : queued)
    ReportReturn(attempts_.find(static_cast<const Attempt&>(*task).key()));
}

bool MasterSession::Return(const AttemptKey& key) {
  const auto found = attempts_.find(key);
  if (found == attempts_.end() || !found->second.attempt->Withdraw())
    return false;
  ReportReturn(found);
  return true;
}

void MasterSession::ReturnUnstarted(int slots) {
  std::vector<std::pair<uint64_t, AttemptKey>> queued;
  for (const auto& [key, held] : attempts_) {
    if (!held.attempt->started()) queued.emplace_back(held.arrival, key);
  }
  std::ranges::sort(queued, std::greater());
  for (const auto& [arrival, key] : queued) {
    if (demand() > slots) Return(key);
  }
}

void MasterSession::InterruptAll() {
  for (const auto& [key, held] : attempts_) {
    if (!IsLeftRunning(held)) held.attempt->Interrupt();
  }
}

void MasterSession::Inspect(const v1::Inspection& inspection) {
  if (inspection.has_read_output()) {
    return output_queries_.Ask(
        inspection,
        Find({JobId(inspection.job_id()), inspection.read_output().ticket()}));
  }
  v1::Finding finding;
  finding.set_id(inspection.id());
  const uint64_t channel_number = connection_.channel_number();
  // An inspection without a job is about the worker.
  if (inspection.job_id() == 0) {
    return context_.handle_worker_request(
        inspection, [this, lifetime = connection_.lifetime(),
                     id = inspection.id(), channel_number](v1::Finding answer) {
          if (lifetime.expired()) return;
          answer.set_id(id);
          connection_.Add(std::move(answer), channel_number);
        });
  }
  const auto found = std::ranges::find_if(attempts_, [&](const auto& entry) {
    const Attempt& attempt = *entry.second.attempt;
    return entry.first.first == JobId(inspection.job_id()) &&
           attempt.started() && !attempt.ended();
  });
  if (found == attempts_.end())
    return connection_.Add(std::move(finding), channel_number);
  const std::shared_ptr<Attempt>& attempt = found->second.attempt;
  auto send_finding = [this, lifetime = connection_.lifetime(), finding,
                       channel_number](v1::Diagnosis diagnosis) mutable {
    if (lifetime.expired()) return;
    *finding.mutable_diagnosis() = std::move(diagnosis);
    connection_.Add(std::move(finding), channel_number);
  };
  context_.diagnosis_runner.Diagnose(attempt, attempt->stuck_state(),
                                     process::Depth::kWithStacks,
                                     std::move(send_finding));
}

void MasterSession::Update(const AttemptKey& key) {
  const auto found = attempts_.find(key);
  if (found == attempts_.end()) return;
  HeldAttempt& held = found->second;
  Attempt& attempt = *held.attempt;
  // Read ended() first: if it is true, no output or change can be missed below.
  const bool ended = attempt.ended();
  if (!attempt.started()) {
    if (ended) ReportReturn(found);
    return;
  }

  if (!held.awaits_credit && attempt.output() != nullptr &&
      attempt.output()->has_due()) {
    held.awaits_credit = true;
    output_queue_.push_back(key);
  }
  // An attempt that has already ended needs no STARTED, unless output follows.
  if (!ended || held.awaits_credit) ReportStart(held);
  ReportStuckChanges(held);
  output_queries_.Update(key);
  for (v1::AttachmentNotice& notice : attempt.TakeNotices())
    connection_.Add(std::move(notice));
  if (!ended && attempt.TakeProgressDue()) {
    auto report = NewReport(key, v1::Report::PROGRESS);
    *report->mutable_progress() = *attempt.progress();
    connection_.Add(std::move(report));
  }
  if (ended && !held.awaits_credit && !held.diagnosing) FinishAttempt(found);
}

void MasterSession::ReportStart(HeldAttempt& held) {
  if (std::exchange(held.start_reported, true)) return;
  connection_.Add(NewReport(held.attempt->key(), v1::Report::STARTED));
}

void MasterSession::ReportStuckChanges(HeldAttempt& held) {
  while (!held.diagnosing) {
    const std::optional<Attempt::StuckChange> next =
        held.attempt->TakeStuckChange();
    if (!next) return;
    ReportStart(held);
    const AttemptKey key = held.attempt->key();
    if (next->change == pool::Change::kDetached) {
      EnterLimbo(held);
    } else if (next->change == pool::Change::kMoving) {
      stuck_in_slots_.erase(key);
      held.lacks_stacks = false;
      if (held.stuck) connection_.Add(NewReport(key, v1::Report::MOVING));
      SetStuck(held, false);
    } else if (!next->stuck_state.stuck()) {
      // The attempt is not stuck. Its client has blocked it for so long that it
      // gives up its slot; see StuckRule::Decision::yields_slot.
      if (next->detached) EnterLimbo(held);
    } else if (next->stuck_state.cause == v1::Diagnosis::UNSTOPPABLE &&
               held.attempt->interrupted()) {
      // This is not reported, because a drain must not make the job fail.
      SetStuck(held, true);
    } else {
      held.diagnosing = true;
      context_.diagnosis_runner.Diagnose(
          held.attempt, next->stuck_state, process::Depth::kWithoutStacks,
          [this, lifetime = connection_.lifetime(), key,
           change = *next](v1::Diagnosis diagnosis) {
            if (!lifetime.expired())
              ReportStuck(key, change, std::move(diagnosis));
          });
    }
  }
}

// EnterLimbo raises the credit. For a stuck attempt it is not called before the
// STUCK report, so that the master learns of a hang before it fills the slot
// again.
void MasterSession::ReportStuck(const AttemptKey& key,
                                const Attempt::StuckChange& change,
                                v1::Diagnosis diagnosis) {
  HeldAttempt& held = attempts_.at(key);
  auto report = NewReport(key, v1::Report::STUCK);
  report->set_suspect(held.attempt->SuspectFor(diagnosis.hang_cause()));
  *report->mutable_diagnosis() = std::move(diagnosis);
  connection_.Add(std::move(report));
  held.diagnosing = false;
  SetStuck(held, true);
  if (!held.in_limbo) stuck_in_slots_.insert(key);
  if (change.detached) EnterLimbo(held);
  // The stacks of an attempt that will not stop have been taken already.
  held.lacks_stacks = !held.attempt->stopped_by_master();
  if (held.lacks_stacks) {
    context_.diagnosis_runner.FollowUp(
        held.attempt, change.stuck_state,
        [this, lifetime = connection_.lifetime(), key](v1::Diagnosis fuller) {
          if (!lifetime.expired()) ReportStacks(key, std::move(fuller));
        });
  }
  Update(key);
}

void MasterSession::ReportStacks(const AttemptKey& key,
                                 v1::Diagnosis diagnosis) {
  const auto found = attempts_.find(key);
  if (found == attempts_.end() ||
      !std::exchange(found->second.lacks_stacks, false))
    return;
  const auto has_stack = [](const auto& thread) {
    return !thread.stack().empty();
  };
  if (std::ranges::none_of(diagnosis.processes(), [&](const auto& process) {
        return std::ranges::any_of(process.threads(), has_stack);
      })) {
    return;
  }
  auto report = NewReport(key, v1::Report::DIAGNOSED);
  *report->mutable_diagnosis() = std::move(diagnosis);
  connection_.Add(std::move(report));
}

void MasterSession::ReportReturn(HeldAttempts::iterator found) {
  auto report = NewReport(found->first, v1::Report::RETURNED);
  const Attempt& attempt = *found->second.attempt;
  if (attempt.ended()) report->set_suspect(attempt.held_back_by());
  Forget(found);
  connection_.Add(std::move(report));
}

void MasterSession::FinishAttempt(HeldAttempts::iterator found) {
  Attempt& attempt = *found->second.attempt;
  const auto helper = attempt.helper();
  if (!attempt.interrupted()) {
    auto report = NewReport(found->first, v1::Report::ENDED);
    report->set_allocated_result(attempt.TakeResult().release());
    *report->mutable_result()->mutable_run_time() =
        ToProto(std::chrono::ceil<Duration>(attempt.run_time()));
    report->set_stopped(attempt.stopped_by_master());
    connection_.Add(std::move(report));
    // The helper keeps the result and the output until they are durable.
    if (helper != nullptr)
      connection_.WhenAcknowledged([helper] { helper->StopKeeping(); });
  } else {
    interrupted_.push_back(found->first);
    if (helper != nullptr) helper->StopKeeping();
  }
  lookahead_.RecordEnd(attempt.run_time());
  stuck_in_slots_.erase(found->first);
  Forget(found);
}

void MasterSession::SendOutput(pool::TimePoint now) {
  output_queries_.AnswerOverdue(now);
  while (!output_queue_.empty() && connection_.output_room() > 0) {
    const AttemptKey key = output_queue_.front();
    output_queue_.pop_front();
    HeldAttempt& held = attempts_.at(key);
    if (auto chunk = held.attempt->output()->Take(connection_.output_room())) {
      SetKey(key, *chunk);
      const v1::Output::Stream stream = chunk->stream();
      const int64_t end = chunk->offset() + std::ssize(chunk->data());
      connection_.Add(*std::move(chunk));
      connection_.WhenAcknowledged([attempt = held.attempt, stream, end] {
        attempt->output()->NoteStored(stream, end);
      });
    }
    held.awaits_credit = false;
    Update(key);
  }
}

bool MasterSession::OnlyStuckAttemptsLeft() const {
  return std::ranges::all_of(attempts_, [this](const auto& entry) {
    const HeldAttempt& held = entry.second;
    return IsLeftRunning(held) ||
           (held.stuck && !held.diagnosing && !held.attempt->ended());
  });
}

}  // namespace drover::worker
