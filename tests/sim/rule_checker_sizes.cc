// Checks the rules for sizes and lending.
//
// No assignment may overcommit its worker, which is counted so:
//   - Every held attempt has its memory and GPUs, stuck or not.
//   - A stuck attempt has one slot, which the worker adds to its credit if
//   limbo
//     has room. When it moves again it keeps that slot, and a sized one has its
//     CPUs again too.
//   - A lender has its CPUs, but the jobs that lenders wait for may use them.
//   It
//     has them to itself again as soon as its wait ends.
// So an attempt that moves again or goes on may overcommit the CPUs, as may a
// lower credit. The worker then gets nothing to start until there is room.

#include <algorithm>

#include "server/model/spec.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {

void RuleChecker::ObserveAwait(const input::Await& await) {
  Job& job = jobs_.at(await.ticket.job);
  if (IsHeld(job.last) && job.last.ticket() == await.ticket.number)
    job.attempt.awaited = await.jobs;
}

Size RuleChecker::SizeOf(const JobClass& job_class) const {
  Size size = kOneSlot;
  const auto apply = [&](const PolicyChoices& choices) {
    size = {choices.millicpus.value_or(size.millicpus),
            choices.memory_bytes.value_or(size.memory_bytes),
            choices.gpus ? *choices.gpus : size.gpus};
  };
  if (catalog_->queues.contains(job_class.queue))
    apply(catalog_->queues.at(job_class.queue));
  apply(job_class.choices);
  return size;
}

Size RuleChecker::SizeOn(const Worker& worker, const Job& job) const {
  Size size = SizeOf(job.job_class);
  if (!worker.offer.runs_beyond_slots())
    size.millicpus = std::max(size.millicpus, kMillicpusPerSlot);
  return size;
}

// The scheduler may know better, as when two jobs wait for each other.
bool RuleChecker::MayBeLending(const Job& job) const {
  return IsHeld(job.last) &&
         std::ranges::any_of(job.attempt.awaited, [this](JobId id) {
           return !IsFinished(jobs_.at(id).last.state());
         });
}

std::set<JobId> RuleChecker::JobsThatMayBorrow() const {
  std::vector<JobId> pending;
  for (const JobId id : open_) {
    const Job& job = jobs_.at(id);
    if (!MayBeLending(job)) continue;
    pending.insert(pending.end(), job.attempt.awaited.begin(),
                   job.attempt.awaited.end());
  }
  std::set<JobId> found;
  while (!pending.empty()) {
    const JobId id = pending.back();
    pending.pop_back();
    if (!found.insert(id).second) continue;
    const std::set<JobId>& more = pipelines_.DependenciesOf(id);
    pending.insert(pending.end(), more.begin(), more.end());
  }
  return found;
}

bool RuleChecker::SizesMatter() const {
  return any_size_ && std::ranges::any_of(open_, [this](JobId id) {
           const Job& job = jobs_.at(id);
           return MayBeLending(job) || job.last.has_size() ||
                  SizeOf(job.job_class) != kOneSlot;
         });
}

Size RuleChecker::CountedSize(const Job& job, const Change& change) {
  if (!IsHeld(change)) return {};
  if (!change.has_size()) return kOneSlot;
  Size size = job.attempt.size;
  if (change.hold() == Change::HUNG) size.millicpus = 0;
  if (change.alerted()) size.millicpus += kMillicpusPerSlot;
  return size;
}

int64_t RuleChecker::LentMillicpus(const Worker& worker) const {
  int64_t lent = 0;
  for (const JobId id : worker.jobs) {
    const Job& job = jobs_.at(id);
    if (MayBeLending(job) && job.last.hold() != Change::HUNG)
      lent += job.attempt.size.millicpus;
  }
  return worker.offer.runs_beyond_slots() ? lent : 0;
}

bool RuleChecker::HasLenders(const Worker& worker) const {
  return any_size_ && std::ranges::any_of(worker.jobs, [this](JobId id) {
           return MayBeLending(jobs_.at(id));
         });
}

bool RuleChecker::CouldFit(const Worker& worker, const Job& job) const {
  Size room = worker.capacity();
  int64_t unstuck_slots = worker.slots();
  for (const JobId id : worker.jobs) {
    const Job& other = jobs_.at(id);
    if (other.last.hold() != Change::HUNG) continue;
    --unstuck_slots;
    room -= {0, other.attempt.size.memory_bytes, other.attempt.size.gpus};
  }
  if (!worker.credit.shared())
    room.millicpus =
        std::min(room.millicpus, unstuck_slots * kMillicpusPerSlot);
  const Size size = SizeOn(worker, job);
  return Serves(worker, job.job_class) &&
         (size == kOneSlot || size.FitsIn(room));
}

void RuleChecker::CheckRoom(JobId id, const Job& job, const Worker& worker,
                            bool may_queue) {
  const Size size = SizeOn(worker, job);
  Size room = worker.free();
  if (may_queue && SizeOf(job.job_class) == kOneSlot)
    room.millicpus += worker.credit.ahead() * kMillicpusPerSlot;
  if (size != kOneSlot) ++coverage_["sized job"];
  if (size.millicpus < kMillicpusPerSlot) ++coverage_["shared slot"];
  if (size.FitsIn(room)) return;

  // Any other job gets only the CPUs that the borrowers have left by borrowing.
  const std::set<JobId> borrowers = JobsThatMayBorrow();
  int64_t borrowed = 0;
  for (const JobId other : worker.jobs) {
    if (borrowers.contains(other))
      borrowed += jobs_.at(other).attempt.size.millicpus;
  }
  const int64_t lent = LentMillicpus(worker);
  room = worker.free();
  room.millicpus += borrowers.contains(id) ? lent : std::min(lent, borrowed);
  Require(size.FitsIn(room), "job ", id, " overcommits ",
          worker.identity.name());
  if (borrowers.contains(id)) ++coverage_["borrowed CPUs"];
}

// A job may pass an earlier one that waits for memory or GPUs, if it wants none
// of those. That includes what other waiting jobs may have kept.
bool RuleChecker::MayPass(const Job& job, JobId rival_id,
                          const Worker& worker) {
  const Job& rival = jobs_.at(rival_id);
  if (!CouldFit(worker, rival)) return true;
  const Size own = SizeOf(job.job_class);
  const Size needed = SizeOf(rival.job_class);
  Size room = worker.free();
  for (const JobId other : waiting_) {
    if (other != rival_id) room -= SizeOf(jobs_.at(other).job_class);
  }
  const bool passes =
      (own.gpus == 0 && !Size{.gpus = needed.gpus}.FitsIn(room)) ||
      (own.memory_bytes == 0 &&
       !Size{.memory_bytes = needed.memory_bytes}.FitsIn(room));
  if (passes) ++coverage_["passed a job that lacks memory or GPUs"];
  return passes;
}

void RuleChecker::NotePossibleClaims() {
  if (!SizesMatter()) return;
  for (const JobId id : waiting_) {
    Job& job = jobs_.at(id);
    const Size size = SizeOf(job.job_class);
    for (const auto& [number, worker] : workers_) {
      const Size free = worker.free();
      const bool has_remnant =
          free.millicpus % kMillicpusPerSlot != 0 || HasLenders(worker);
      if (Serves(worker, job.job_class) && !size.FitsIn(free) &&
          (size != kOneSlot || has_remnant))
        job.may_have_claim = true;
    }
  }
}

// Room may be kept only for a job that could have it once the jobs that are not
// stuck have ended, and only from jobs that compete for what that one lacks.
bool RuleChecker::MayBeKeptFrom(JobId id, const Worker& worker) const {
  const Size own = SizeOf(jobs_.at(id).job_class);
  return std::ranges::any_of(waiting_, [&](JobId other) {
    const Job& rival = jobs_.at(other);
    if (other == id || rival.early || !CouldFit(worker, rival)) return false;
    const Size needed = SizeOn(worker, rival);
    const bool lacks_only_cpus =
        !needed.FitsIn(worker.free()) &&
        Size{0, needed.memory_bytes, needed.gpus}.FitsIn(worker.free());
    return lacks_only_cpus || (own.gpus > 0 && needed.gpus > 0) ||
           (own.memory_bytes > 0 && needed.memory_bytes > 0);
  });
}

}  // namespace drover::sim
