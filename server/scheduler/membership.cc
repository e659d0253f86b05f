#include "server/scheduler/membership.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace drover {
namespace {

constexpr char kServerCrashed[] = "the server stopped unexpectedly";

absl::Status ChannelReplaced() {
  return absl::AbortedError("the worker has opened another channel");
}

}  // namespace

void Membership::Restore(const RecoveredState& recovered,
                         const std::string& taken_over_instance) {
  const SteadyTime now = step_.now().steady;
  for (const record::Worker& worker : recovered.workers) {
    last_worker_ = std::max(last_worker_, WorkerId(worker.id()));
    if (worker.gone()) continue;
    workers_.Add(worker, now);
    const bool taken_over = worker.instance() == taken_over_instance;
    if (worker.local() && !recovered.same_process && !taken_over)
      dead_local_workers_.emplace_back(worker.id());
  }
  // A Gate is the stored count of a resource's hangs on one worker, or on all.
  // A worker's hangs are forgotten unless it comes back within a lease.
  for (const record::Resource& resource : recovered.resources) {
    for (const record::Resource::Gate& gate : resource.gates()) {
      if (!gate.worker().empty()) forget_at_[gate.worker()] = now + lease_;
    }
  }
}

void Membership::RemoveDeadLocalWorkers() {
  for (const WorkerId id : std::exchange(dead_local_workers_, {}))
    Remove(workers_.at(id), /*drained=*/false, kServerCrashed);
}

void Membership::HandleMessage(input::FromWorker& from) {
  v1::WorkerMessage& message = from.message;
  KnownWorker* worker = message.has_hello()
                            ? HandleHello(from)
                            : workers_.FindByChannel(from.channel);
  // The hello was refused, or the channel closed while this was on its way.
  if (worker == nullptr) return;

  worker->last_heard = step_.now().steady;
  if (message.has_offer()) {
    worker->SetOffer(message.offer());
    eligibility_.NoteWorkerChanged();
  }
  // These depend on the offer that comes with a hello.
  if (message.has_hello()) {
    attempts_.ResumeWatchdog(*worker);
    pauses_.CatchUp(*worker);
  }
  for (const v1::Output& output : message.output())
    attempts_.NoteProgress(*worker, {JobId(output.job_id()), output.ticket()});
  for (v1::Report& report : *message.mutable_reports())
    attempts_.HandleReport(*worker, report);
  if (message.has_credit()) {
    const bool had_slots = worker->has_slots();
    worker->SetCredit(message.credit());
    if (!had_slots && worker->has_slots()) eligibility_.NoteWorkerChanged();
  }
  if (message.sequence() != 0)
    step_.UpdateFor(from.channel).acknowledged = message.sequence();
  if (message.goodbye()) {
    // Disconnecting first keeps Remove from closing the channel. The worker
    // closes it, once it has the acknowledgement.
    workers_.SetChannel(*worker, ChannelId());
    Remove(*worker, /*drained=*/true, "its worker was shut down");
  }
}

void Membership::HandleClose(const input::ChannelClosed& closed) {
  KnownWorker* worker = workers_.FindByChannel(closed.channel);
  if (worker == nullptr) return;
  workers_.SetChannel(*worker, ChannelId());
  worker->broke_protocol = closed.broke_protocol && !worker->identity.local();
  // A local worker sends no heartbeats, so its lease starts only now.
  if (worker->identity.local()) worker->last_heard = step_.now().steady;
}

KnownWorker* Membership::HandleHello(const input::FromWorker& from) {
  const v1::Hello& hello = from.message.hello();
  WorkerUpdate& update = step_.UpdateFor(from.channel);
  KnownWorker* worker = workers_.FindInstance(hello.instance());
  if (worker == nullptr) {
    record::Worker& identity = step_.commit().workers.emplace_back();
    identity.set_id((++last_worker_).value());
    identity.set_name(hello.name());
    identity.set_instance(hello.instance());
    identity.set_local(from.local);
    identity.set_connection(hello.connection());
    worker = &workers_.Add(identity, step_.now().steady);
  } else if (worker->broke_protocol) {
    update.close = absl::FailedPreconditionError(
        "this worker broke the protocol, and is refused until its lease is "
        "over");
    return nullptr;
  } else if (hello.connection() < worker->identity.connection()) {
    // A later hello has overtaken this one, so its list of attempts is out of
    // date. Believing it would give running jobs to a second worker.
    update.close = ChannelReplaced();
    return nullptr;
  } else if (worker->channel) {
    step_.UpdateFor(worker->channel).close = ChannelReplaced();
  }
  if (hello.connection() > worker->identity.connection()) {
    worker->identity.set_connection(hello.connection());
    step_.commit().workers.push_back(worker->identity);
  }
  workers_.SetChannel(*worker, from.channel);
  worker->credit_running = worker->credit_ahead = 0;
  worker->recalled = worker->shared = worker->reported_backlog = false;
  worker->reported_suspects = nullptr;
  update.welcome = true;
  Reconcile(*worker, hello);
  return worker;
}

void Membership::Reconcile(KnownWorker& worker, const v1::Hello& hello) {
  worker.foreign_tickets.clear();
  absl::flat_hash_set<JobId> confirmed;
  for (const v1::Ticket& ticket : hello.held()) {
    const JobId id(ticket.job_id());
    const bool current =
        worker.held.contains(id) && jobs_.at(id).ticket == ticket.ticket();
    if (current) confirmed.insert(id);
    if (!current) worker.foreign_tickets.emplace(id, ticket.ticket());
    if (!current || jobs_.at(id).stop != record::Change::NOT_STOPPED)
      step_.UpdateFor(worker.channel).stops.push_back({id, ticket.ticket()});
  }
  for (const JobId id : worker.HeldJobs()) {
    if (confirmed.contains(id)) continue;
    Job& job = jobs_.at(id);
    if (hello.takeover() == v1::Hello::AFTER_RESTART) {
      attempts_.Lose(id, job, /*drained=*/true, "its worker was restarted");
    } else if (hello.takeover() == v1::Hello::AFTER_CRASH) {
      attempts_.Lose(id, job, /*drained=*/false,
                     worker.identity.local()
                         ? kServerCrashed
                         : "its worker stopped unexpectedly");
    } else {
      attempts_.TakeBack(id, job, "its worker no longer has it");
    }
  }
}

void Membership::Remove(KnownWorker& worker, bool drained,
                        const std::string& why) {
  for (const JobId id : worker.HeldJobs())
    attempts_.Lose(id, jobs_.at(id), drained, why);
  if (worker.channel)
    step_.UpdateFor(worker.channel).close = absl::DeadlineExceededError(why);
  record::Worker& identity =
      step_.commit().workers.emplace_back(worker.identity);
  identity.set_gone(true);
  identity.set_last_change(step_.last_change().value());
  workers_.Remove(worker.id());
  forget_at_[identity.name()] = step_.now().steady + lease_;
}

void Membership::ExpireLeases() {
  for (auto next = workers_.all().begin(); next != workers_.all().end();) {
    KnownWorker& worker = (next++)->second;
    if (worker.identity.local() && worker.channel) continue;
    if (const SteadyTime end = worker.last_heard + lease_;
        end > step_.now().steady) {
      step_.WakeAt(end);
      continue;
    }
    ++counters_.workers_lost;
    const std::string why = worker.broke_protocol ? " broke the protocol"
                                                  : " was not heard from for " +
                                                        FormatDuration(lease_);
    Remove(worker, /*drained=*/false, "worker " + worker.name() + why);
  }
}

void Membership::ForgetDepartedWorkers() {
  std::erase_if(forget_at_, [this](const auto& entry) {
    const auto& [name, time] = entry;
    if (time > step_.now().steady) {
      step_.WakeAt(time);
      return false;
    }
    if (!workers_.HasNamed(name)) resources_.ForgetWorker(name);
    return true;
  });
}

}  // namespace drover
