#include "server/scheduler/placement.h"

#include <algorithm>
#include <limits>

#include "server/scheduler/room.h"

namespace drover {
namespace {

// A worker that ends no attempt for this long has its queued jobs recalled, if
// a slot is free elsewhere.
constexpr Duration kRecallAfter = std::chrono::milliseconds(20);

// Whether jobs may be waiting at the worker for a slot.
bool HasQueue(const KnownWorker& worker) {
  return worker.channel && worker.loans.count == 0 &&
         worker.Free().millicpus < 0;
}

// See MasterMessage.wanted. The backlog speaks for a job of one slot.
Size RoomWantedOn(const KnownWorker& worker) {
  for (const Reservation& reservation : worker.reservations) {
    if (reservation.size != kOneSlot) return reservation.kept;
  }
  return {};
}

}  // namespace

void Placement::PlaceReadyJobs() {
  for (auto& [id, worker] : workers_.all()) {
    worker.reservations.clear();
    worker.kept = {};
    if (std::exchange(worker.has_grown, false))
      eligibility_.NoteWorkerChanged();
  }
  PlaceAwaitedJobs();
  PlaceClaimedJobs();
  const auto has_room = [](const auto& entry) {
    const KnownWorker& worker = entry.second;
    return worker.AvailabilityFor(kOneSlot) != Availability::kFull ||
           (worker.channel && worker.Free().millicpus > 0);
  };
  while (ready_.Next() != nullptr &&
         std::ranges::any_of(workers_.all(), has_room)) {
    ClassQueue& class_queue = *ready_.Next();
    if (auto refusal = PlaceFirst(class_queue))
      eligibility_.Block(class_queue, *std::move(refusal));
  }
}

void Placement::PlaceAwaitedJobs() {
  for (const auto& [lender, loan] : lending_.loans()) {
    Loan::ClassRank from{std::numeric_limits<int64_t>::min(), 0};
    while (loan.unused > 0) {
      const auto next = loan.ready.lower_bound({from, JobId()});
      if (next == loan.ready.end()) break;
      from = next->first;
      // If one job cannot run, the others of its class are passed over too.
      if (!Borrow(lender, loan, next->second)) ++from.second;
    }
  }
}

// A borrower ignores reservations, as the job that they are for may be waiting
// for the lender to end. It may have the CPUs of all lenders on a worker, so
// that it can be larger than any one of them.
bool Placement::Borrow(JobId lender, const Loan& loan, JobId id) {
  Job& job = jobs_.at(id);
  if (eligibility_.Check(job, &candidates_, &lending_.places())) return false;
  // The lender's own worker comes first. One job at a time may go to another,
  // if it could otherwise wait there for lenders or for a place that they have.
  const WorkerId own = jobs_.at(lender).worker;
  const bool has_none = loan.here.empty() && loan.elsewhere.empty();
  const bool needs_place = eligibility_.Check(job, nullptr).has_value();
  std::erase_if(candidates_, [&](const Router::Candidate& candidate) {
    const bool may_deadlock =
        workers_.at(candidate.id).loans.count > 0 || needs_place;
    return candidate.id != own && !(has_none && may_deadlock);
  });
  std::ranges::stable_partition(
      candidates_, [&](const auto& candidate) { return candidate.id == own; });

  const Size& size = job.policy().size;
  for (const Router::Candidate& candidate : candidates_) {
    KnownWorker& worker = workers_.at(candidate.id);
    if (!worker.SizeToAssign(size).FitsIn(worker.FreeToBorrow())) continue;
    Assign(id, job, worker);
    lending_.NoteBorrowed(lender, id);
    return true;
  }
  for (const Router::Candidate& candidate : candidates_) {
    KnownWorker& worker = workers_.at(candidate.id);
    // Lenders keep their memory and GPUs, and may not end before this job has.
    Size kept_by_lenders = worker.loans.size;
    kept_by_lenders.millicpus = 0;
    KeepRoom(worker, id, worker.SizeToAssign(size),
             worker.FreeToBorrow() - worker.kept,
             worker.Attainable() - kept_by_lenders);
  }
  return false;
}

void Placement::PlaceClaimedJobs() {
  claims_.Visit([this](JobId id) {
    Job* job = jobs_.Find(id);
    return job != nullptr && job->listed_in == Job::ListedIn::kReadyQueues &&
           !eligibility_.Check(*job, &candidates_) &&
           !AssignToCandidate(id, *job) && KeepRoomOnCandidates(id, *job);
  });
}

std::optional<Refusal> Placement::PlaceFirst(ClassQueue& class_queue) {
  const JobId id = *class_queue.ready.begin();
  Job& job = jobs_.at(id);
  if (auto refusal = eligibility_.Check(job, &candidates_)) return refusal;
  if (AssignToCandidate(id, job)) return std::nullopt;
  if (KeepRoomOnCandidates(id, job)) ClaimIfTooLarge(id, job);
  return eligibility_.NoSlotFor(job);
}

bool Placement::AssignToCandidate(JobId id, Job& job) {
  const Router::Candidate* chosen = router_->Choose(candidates_);
  if (chosen == nullptr) return false;
  Assign(id, job, workers_.at(chosen->id));
  return true;
}

// Room is kept on every candidate, because nothing tells which will have enough
// first. Kept CPUs also stop the worker's queue from being filled.
bool Placement::KeepRoomOnCandidates(JobId id, const Job& job) {
  bool has_kept = false;
  for (const Router::Candidate& candidate : candidates_) {
    if (candidate.availability != Availability::kFull) continue;
    KnownWorker& worker = workers_.at(candidate.id);
    has_kept |= KeepRoom(worker, id, worker.SizeToAssign(job.policy().size),
                         worker.Free() - worker.kept, worker.Attainable());
  }
  return has_kept;
}

void Placement::ClaimIfTooLarge(JobId id, const Job& job) {
  for (const Router::Candidate& candidate : candidates_) {
    const Size free = workers_.at(candidate.id).Free();
    const Size lack = FirstLack(job.policy().size, free);
    if (free.millicpus > 0 && lack != Size())
      return claims_.Add(id, job, lack, jobs_);
  }
}

void Placement::Assign(JobId id, Job& job, KnownWorker& worker) {
  const Size size = worker.SizeToAssign(job.policy().size);
  if (worker.availability() == Availability::kFreeSlot)
    worker.last_turnover = step_.now().steady;
  // Lenders keep their threads, so a worker that has any may have none free.
  const bool beyond_slots =
      size.millicpus < kMillicpusPerSlot || worker.loans.count > 0;
  ready_.EndTurn(*job.class_queue);
  holds_.Add(id, job, worker, size);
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
                             size,
                             policy.names_cpus,
                             beyond_slots,
                             job.job_class().confined});
}

void Placement::RecallFromSlowWorkers() {
  const auto has_free_slot = [](const auto& entry) {
    return entry.second.availability() == Availability::kFreeSlot;
  };
  if (std::ranges::none_of(workers_.all(), has_free_slot)) return;
  for (auto& [worker_id, worker] : workers_.all()) {
    if (!HasQueue(worker) || worker.recalled) continue;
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
    if (!HasQueue(worker)) continue;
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
    const Size wanted = RoomWantedOn(worker);
    if (std::exchange(worker.reported_wanted, wanted) != wanted)
      step_.UpdateFor(worker.channel).wanted = wanted;
    const bool backlog =
        wanted.millicpus > 0 ||
        (waiting && worker.availability() != Availability::kFreeSlot);
    if (std::exchange(worker.reported_backlog, backlog) != backlog)
      step_.UpdateFor(worker.channel).backlog = backlog;
  }
}

}  // namespace drover
