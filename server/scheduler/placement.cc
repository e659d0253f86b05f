// The scheduler's choice of which job goes to which worker.

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "server/scheduler/scheduler.h"

namespace drover {
namespace {

// A worker that ends nothing for this long has its queue taken back, if a slot
// is free elsewhere.
constexpr Duration kRecallAfter = std::chrono::milliseconds(20);

// The same for two profiles only if the same workers serve both.
std::string KeyOfNeed(const JobClass& job_class) {
  std::string key =
      (job_class.needs_managed_streams ? "s" : "-") + job_class.task;
  for (const auto& [name, value] : job_class.worker_labels)
    absl::StrAppend(&key, "\n", name, "\n", value.size(), " ", value);
  return key;
}

}  // namespace

void Scheduler::Place() {
  // Workers whose next free slot is kept for a job that cannot be sent ahead.
  // Filling their queues with later jobs would starve it.
  absl::flat_hash_set<WorkerId> reserved;
  const auto has_room = [&](const auto& entry) {
    return entry.second.availability() != Availability::kFull &&
           !reserved.contains(entry.first);
  };
  while (ready_.Next() != nullptr &&
         std::ranges::any_of(workers_.all(), has_room)) {
    ClassQueue& class_queue = *ready_.Next();
    if (const std::optional<BlockKey> obstacle =
            PlaceFirst(class_queue, reserved)) {
      ready_.Block(class_queue, *obstacle);
    }
  }
  ready_.Unblock({BlockKey::Kind::kWorkersBusy});
}

std::optional<BlockKey> Scheduler::PlaceFirst(
    ClassQueue& class_queue, absl::flat_hash_set<WorkerId>& reserved) {
  const JobClass& job_class = *class_queue.job_class;
  if (catalog_->LacksKeyFor(job_class))
    return BlockKey{BlockKey::Kind::kMissingKey, "",
                    FormatKeyId(job_class.key)};
  if (!suspended_.empty() && suspended_.contains(job_class.attachment))
    return BlockKey{BlockKey::Kind::kSuspendedClient, job_class.attachment};
  if (const std::string* resource = resources_.FindBlocker(job_class)) {
    return BlockKey{BlockKey::Kind::kResource, *resource,
                    job_class.probe ? "probe" : ""};
  }
  const JobId id = *class_queue.ready.begin();
  Job& job = jobs_.at(id);
  const bool needs_free_slot =
      job_class.at_most_once || !job_class.resources.empty() || job.doubted;

  bool served = false;
  int least_suspicion = std::numeric_limits<int>::max();
  candidates_.clear();
  for (const auto& [worker, member] : workers_.all()) {
    if (!member.CanRun(job_class)) continue;
    served = true;
    if (resources_.FindBlockerOn(job_class, member.identity.name()) != nullptr)
      continue;
    const int suspicion = resources_.HangsOn(job_class, member.identity.name());
    if (suspicion > least_suspicion) continue;
    if (suspicion < std::exchange(least_suspicion, suspicion))
      candidates_.clear();
    Availability availability = member.availability();
    if (availability == Availability::kCanQueue &&
        (needs_free_slot || reserved.contains(worker)))
      availability = Availability::kFull;
    candidates_.push_back(
        {worker, availability, std::ssize(member.held), member.credit_running});
  }
  if (!served)
    return BlockKey{BlockKey::Kind::kNoWorker, "", KeyOfNeed(job_class)};

  const Router::Candidate* chosen =
      candidates_.empty() ? nullptr : router_->Choose(candidates_);
  if (chosen == nullptr) {
    for (const Router::Candidate& candidate : candidates_) {
      if (candidate.availability == Availability::kFull)
        reserved.insert(candidate.id);
    }
    std::string need =
        absl::StrCat(needs_free_slot ? "f" : "-", job_class.probe ? "p" : "-",
                     KeyOfNeed(job_class));
    for (const std::string& name : job_class.resources) {
      if (resources_.IsQuarantined(name)) absl::StrAppend(&need, "\t", name);
    }
    return BlockKey{BlockKey::Kind::kWorkersBusy, "", std::move(need)};
  }
  ready_.EndTurn(class_queue);
  Assign(id, job, workers_.at(chosen->id));
  return std::nullopt;
}

void Scheduler::Assign(JobId id, Job& job, KnownWorker& member) {
  if (member.availability() == Availability::kFreeSlot)
    member.last_turnover = now_.steady;
  member.held.insert(id);
  member.held_bytes += job.bytes;
  ready_.CountHeld(*job.class_queue->queue, 1);
  job.worker = member.id();
  job.hold = Change::SENT;
  ++job.ticket;
  while (member.foreign_tickets.contains({id, job.ticket})) ++job.ticket;
  ++job.attempt;
  job.probe = resources_.Acquire(
      {id, *job.class_queue->job_class, member.identity.name()});
  Record(id, job, v1::Job::ACCEPTED, /*is_event=*/false);
  const Policy& policy = job.class_queue->policy;
  step_.worker_updates[member.channel].dispatches.push_back(
      {{id, job.ticket},
       job.attempt,
       job.bytes,
       policy.stuck_after,
       policy.stall_after,
       policy.timeout,
       policy.keep_output_bytes,
       job.input_in_doubt});
}

std::optional<SteadyTime> Scheduler::RecallTime(const KnownWorker& member) {
  const bool has_queue = std::ssize(member.held) > member.credit_running;
  if (!member.channel || !has_queue || member.recalled) return std::nullopt;
  return member.last_turnover + kRecallAfter;
}

bool Scheduler::HasFreeSlot() const {
  return std::ranges::any_of(workers_.all(), [](const auto& entry) {
    return entry.second.availability() == Availability::kFreeSlot;
  });
}

void Scheduler::RecallPaused(const KnownWorker& member) {
  // A worker that is away is asked when it comes back.
  if (!member.channel) return;
  for (const JobId id : member.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (!job.started() && job.class_queue->queue->paused)
      step_.worker_updates[member.channel].recalls.push_back({id, job.ticket});
  }
}

// It does not ask whether the worker could run what waits, as a free slot soon
// shows that.
void Scheduler::TellOfBacklog() {
  const bool waiting = ready_.Next() != nullptr;
  for (auto& [worker, member] : workers_.all()) {
    if (!member.channel || member.identity.local()) continue;
    const bool backlog =
        waiting && member.availability() != Availability::kFreeSlot;
    if (std::exchange(member.reported_backlog, backlog) != backlog)
      step_.worker_updates[member.channel].backlog = backlog;
  }
}

void Scheduler::RecallFromSlowWorkers() {
  if (!HasFreeSlot()) return;
  for (auto& [worker, member] : workers_.all()) {
    if (RecallTime(member).value_or(SteadyTime::max()) > now_.steady) continue;
    member.recalled = true;
    for (const JobId id : member.HeldJobs()) {
      const Job& job = jobs_.at(id);
      if (!job.started())
        step_.worker_updates[member.channel].recalls.push_back(
            {id, job.ticket});
    }
  }
}

}  // namespace drover
