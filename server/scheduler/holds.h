// The bookkeeping of which worker holds which job. A job is held from when it
// is sent to a worker until its attempt ends, is returned or is lost.
#pragma once

#include <string>

#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// Only this class changes `Job::hold` and `Job::tests_quarantine`. It updates
// the counts of the worker, the queue and the resources to match. After a
// change the caller must Record the job.
class Holds {
 public:
  Holds(JobTable& jobs, WorkerTable& workers, Resources& resources,
        Eligibility& eligibility)
      : jobs_(jobs),
        workers_(workers),
        resources_(resources),
        eligibility_(eligibility) {}

  // Counts a recovered job that is already held.
  void Restore(JobId id, const Job& job);

  void Add(JobId id, Job& job, KnownWorker& worker, const Size& size);
  // Marks an attempt as running, at its start or when it is no longer stuck.
  void MarkRunning(JobId id, Job& job);
  // `suspect` is what the worker says that the attempt hangs on, if anything.
  // The job may move to another class.
  void MarkHung(JobId id, Job& job, const std::string& suspect);
  void Remove(JobId id, Job& job, Resources::Ending ending);
  // Clears `job.tests_quarantine` if the job no longer tests any quarantine.
  // Returns whether that changed the job.
  bool ClearStaleProbe(JobId id, Job& job);

 private:
  // In these two, `delta` is +1 or -1.
  void Count(JobId id, const Job& job, KnownWorker& worker, int32_t delta);
  void CountSize(JobId id, const Job& job, KnownWorker& worker, int32_t delta);
  void SetHold(JobId id, Job& job, record::Change::Hold hold);
  // Has Resources count the attempts of the job's kind, if it does not yet.
  void WatchKindOf(const Job& job);
  Resources::Holder HolderOf(JobId id, const Job& job) const;

  JobTable& jobs_;
  WorkerTable& workers_;
  Resources& resources_;
  Eligibility& eligibility_;
};

}  // namespace drover
