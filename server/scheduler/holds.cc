#include "server/scheduler/holds.h"

#include <utility>
#include <vector>

namespace drover {

void Holds::Restore(JobId id, const Job& job) {
  const bool hung = job.hold == record::Change::HUNG;
  if (hung) WatchKindOf(job);
  Count(id, job, workers_.at(job.worker), 1);
  resources_.Restore(HolderOf(id, job), hung, job.tests_quarantine);
}

void Holds::Add(JobId id, Job& job, KnownWorker& worker, const Size& size) {
  jobs_.SetSize(id, job, size);
  job.worker = worker.id();
  job.hold = record::Change::SENT;
  Count(id, job, worker, 1);
  job.tests_quarantine = resources_.Acquire({id, *job.class_queue, worker});
}

void Holds::MarkRunning(JobId id, Job& job) {
  if (job.hold == record::Change::HUNG) {
    job.tests_quarantine = false;
    --workers_.at(job.worker).hung;
    eligibility_.CountStuck(job, -1);
    resources_.MarkMoving(HolderOf(id, job));
  }
  SetHold(id, job, record::Change::RUNNING);
}

void Holds::MarkHung(JobId id, Job& job, const std::string& suspect) {
  std::vector<std::string> suspects =
      resources_.SuspectsAfterHang(job.job_class(), suspect);
  if (suspects != job.job_class().suspects) {
    resources_.ChangeSuspects(HolderOf(id, job), suspects);
    jobs_.SetSuspects(job, std::move(suspects));
    ClearStaleProbe(id, job);
  }
  WatchKindOf(job);
  SetHold(id, job, record::Change::HUNG);
  ++workers_.at(job.worker).hung;
  eligibility_.CountStuck(job, 1);
  resources_.MarkHung(HolderOf(id, job));
}

void Holds::Remove(JobId id, Job& job, Resources::Ending ending) {
  KnownWorker& worker = workers_.at(job.worker);
  Count(id, job, worker, -1);
  resources_.Release({id, *job.class_queue, worker},
                     job.hold == record::Change::HUNG, ending);
  job.hold = record::Change::NOT_HELD;
  jobs_.SetSize(id, job, kOneSlot);
  job.tests_quarantine = false;
}

bool Holds::ClearStaleProbe(JobId id, Job& job) {
  if (!job.tests_quarantine || resources_.IsProbe(HolderOf(id, job)))
    return false;
  job.tests_quarantine = false;
  return true;
}

void Holds::Count(JobId id, const Job& job, KnownWorker& worker,
                  int32_t delta) {
  if (delta > 0) {
    worker.held.insert(id);
  } else {
    worker.held.erase(id);
  }
  worker.held_bytes += int64_t{delta} * job.bytes;
  if (job.hold == record::Change::HUNG) worker.hung += delta;
  CountSize(id, job, worker, delta);
  eligibility_.CountHeld(job, delta);
}

// A worker's credit has one slot more for each attempt in its limbo, and an
// attempt stays there when it moves again. So a stuck attempt counts as that
// slot and gives up its CPUs. A sized one takes them back when it moves.
void Holds::CountSize(JobId id, const Job& job, KnownWorker& worker,
                      int32_t delta) {
  if (!job.sized) {
    worker.taken.millicpus += delta * kMillicpusPerSlot;
    return;
  }
  Size size = jobs_.SizeOf(id, job);
  const auto add_to = [&](Size& total) {
    total = delta > 0 ? total + size : total - size;
  };
  const bool hung = job.hold == record::Change::HUNG;
  if (hung) {
    size.millicpus = 0;
    add_to(worker.taken_by_stuck);
  }
  if (hung || job.alerted) size.millicpus += kMillicpusPerSlot;
  add_to(worker.taken);
}

void Holds::SetHold(JobId id, Job& job, record::Change::Hold hold) {
  if (job.sized) CountSize(id, job, workers_.at(job.worker), -1);
  job.hold = hold;
  if (job.sized) CountSize(id, job, workers_.at(job.worker), 1);
}

void Holds::WatchKindOf(const Job& job) {
  const bool newly_watched = resources_.WatchKind(*job.class_queue);
  if (!newly_watched) return;
  for (const auto& [worker_id, worker] : workers_.all()) {
    for (const JobId id : worker.held) {
      const Job& other = jobs_.at(id);
      if (other.kind() == job.kind())
        resources_.AddKindHolder({id, *other.class_queue, worker});
    }
  }
}

Resources::Holder Holds::HolderOf(JobId id, const Job& job) const {
  return {id, *job.class_queue, workers_.at(job.worker)};
}

}  // namespace drover
