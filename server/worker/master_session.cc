#include "server/worker/master_session.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "server/model/random.h"
#include "server/worker/message_keys.h"

namespace drover::worker {
namespace {

constexpr size_t kInstanceBytes = 8;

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

bool MasterSession::OnlyStuckAttemptsLeft() const {
  return std::ranges::all_of(attempts_, [this](const auto& entry) {
    const HeldAttempt& held = entry.second;
    return IsLeftRunning(held) ||
           (held.stuck && !held.diagnosing && !held.attempt->ended());
  });
}

}  // namespace drover::worker
