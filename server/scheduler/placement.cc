#include "server/scheduler/placement.h"

#include <algorithm>

namespace drover {
namespace {

// A worker that ends no attempt for this long has its queued jobs recalled, if
// a slot is free elsewhere.
constexpr Duration kRecallAfter = std::chrono::milliseconds(20);

}  // namespace

void Placement::PlaceReadyJobs() {
  // The workers whose next free slot is reserved for a job that cannot be sent
  // ahead. Filling their queues with later jobs would starve that job.
  WorkerSet reserved;
  const auto has_room = [&](const auto& entry) {
    return entry.second.availability() != Availability::kFull &&
           !reserved.contains(entry.first);
  };
  while (ready_.Next() != nullptr &&
         std::ranges::any_of(workers_.all(), has_room)) {
    ClassQueue& class_queue = *ready_.Next();
    if (auto refusal = PlaceFirst(class_queue, reserved))
      eligibility_.Block(class_queue, *std::move(refusal));
  }
}

std::optional<Refusal> Placement::PlaceFirst(ClassQueue& class_queue,
                                             WorkerSet& reserved) {
  const JobId id = *class_queue.ready.begin();
  Job& job = jobs_.at(id);
  if (auto refusal = eligibility_.Check(job, &candidates_)) return refusal;
  if (!reserved.empty()) {
    for (Router::Candidate& candidate : candidates_) {
      if (candidate.availability == Availability::kCanQueue &&
          reserved.contains(candidate.id))
        candidate.availability = Availability::kFull;
    }
  }
  const Router::Candidate* chosen = router_->Choose(candidates_);
  if (chosen == nullptr) {
    for (const Router::Candidate& candidate : candidates_) {
      if (candidate.availability == Availability::kFull)
        reserved.insert(candidate.id);
    }
    return eligibility_.NoSlotFor(job);
  }
  ready_.EndTurn(class_queue);
  Assign(id, job, workers_.at(chosen->id));
  return std::nullopt;
}

void Placement::Assign(JobId id, Job& job, KnownWorker& worker) {
  if (worker.availability() == Availability::kFreeSlot)
    worker.last_turnover = step_.now().steady;
  holds_.Add(id, job, worker);
  ++job.ticket;
  while (worker.foreign_tickets.contains({id, job.ticket})) ++job.ticket;
  ++job.attempt;
  jobs_.Record(id, job, v1::Job::ACCEPTED, Visibility::kHidden);
  const Policy& policy = job.policy();
  step_.UpdateFor(worker.channel)
      .dispatches.push_back({{id, job.ticket},
                             job.attempt,
                             job.bytes,
                             run_times_.StuckAfter(*job.class_queue),
                             policy.stall_after,
                             policy.timeout,
                             policy.keep_output_bytes,
                             job.input_in_doubt,
                             resources_.AllowedSuspects(job.job_class()),
                             policy.size,
                             /*beyond_slots=*/false,
                             job.job_class().confined});
}

void Placement::RecallFromSlowWorkers() {
  const auto has_free_slot = [](const auto& entry) {
    return entry.second.availability() == Availability::kFreeSlot;
  };
  if (std::ranges::none_of(workers_.all(), has_free_slot)) return;
  for (auto& [worker_id, worker] : workers_.all()) {
    const bool has_queue = std::ssize(worker.held) > worker.credit_running;
    if (!worker.channel || !has_queue || worker.recalled) continue;
    const SteadyTime deadline = worker.last_turnover + kRecallAfter;
    if (deadline > step_.now().steady) {
      step_.WakeAt(deadline);
      continue;
    }
    worker.recalled = true;
    for (const JobId id : worker.HeldJobs()) {
      const Job& job = jobs_.at(id);
      if (!job.started())
        step_.UpdateFor(worker.channel).recalls.push_back({id, job.ticket});
    }
  }
}

void Placement::RecallRestricted() {
  for (const auto& [worker_id, worker] : workers_.all()) {
    if (!worker.channel || std::ssize(worker.held) <= worker.credit_running)
      continue;
    for (const JobId id : worker.HeldJobs()) {
      const Job& job = jobs_.at(id);
      if (!job.started() && !job.tests_quarantine &&
          resources_.RestrictsKind(*job.class_queue, worker))
        step_.UpdateFor(worker.channel).recalls.push_back({id, job.ticket});
    }
  }
}

void Placement::ReportSuspects() {
  const SuspectList& suspects = resources_.suspects();
  for (auto& [id, worker] : workers_.all()) {
    if (worker.channel && worker.reported_suspects != suspects) {
      worker.reported_suspects = suspects;
      step_.UpdateFor(worker.channel).suspects = suspects;
    }
  }
}

// This does not check that the worker could run the waiting jobs. If it cannot,
// the slot that it offers stays free, and it is then told that there is no
// backlog.
void Placement::ReportBacklog() {
  const bool waiting = ready_.Next() != nullptr;
  for (auto& [id, worker] : workers_.all()) {
    if (!worker.channel || worker.identity.local()) continue;
    const bool backlog =
        waiting && worker.availability() != Availability::kFreeSlot;
    if (std::exchange(worker.reported_backlog, backlog) != backlog)
      step_.UpdateFor(worker.channel).backlog = backlog;
  }
}

}  // namespace drover
