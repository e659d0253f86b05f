#include "server/scheduler/holds.h"

namespace drover {

void Holds::Restore(JobId id, const Job& job) {
  Count(id, job, workers_.at(job.worker), 1);
  resources_.Restore(HolderOf(id, job), job.hold == record::Change::HUNG,
                     job.tests_quarantine);
}

void Holds::Add(JobId id, Job& job, KnownWorker& worker) {
  job.worker = worker.id();
  job.hold = record::Change::SENT;
  Count(id, job, worker, 1);
  job.tests_quarantine =
      resources_.Acquire({id, job.job_class(), worker.name()});
}

void Holds::MarkRunning(JobId id, Job& job) {
  if (job.hold == record::Change::HUNG) {
    job.tests_quarantine = false;
    resources_.MarkMoving(HolderOf(id, job));
  }
  job.hold = record::Change::RUNNING;
}

void Holds::MarkHung(JobId id, Job& job) {
  job.hold = record::Change::HUNG;
  resources_.MarkHung(HolderOf(id, job));
}

void Holds::Remove(JobId id, Job& job, bool succeeded) {
  KnownWorker& worker = workers_.at(job.worker);
  Count(id, job, worker, -1);
  resources_.Release({id, job.job_class(), worker.name()},
                     job.hold == record::Change::HUNG, succeeded);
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
  eligibility_.CountHeld(job, delta);
}

Resources::Holder Holds::HolderOf(JobId id, const Job& job) const {
  return {id, job.job_class(), workers_.at(job.worker).name()};
}

}  // namespace drover
