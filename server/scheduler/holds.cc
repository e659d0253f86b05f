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

void Holds::Add(JobId id, Job& job, KnownWorker& worker) {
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
  job.hold = record::Change::RUNNING;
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
  job.hold = record::Change::HUNG;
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
  eligibility_.CountHeld(job, delta);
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
