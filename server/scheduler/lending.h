// Follows the attempts that wait for other jobs. Such a "lender" lends its CPUs
// and its places in the limits of its queue and resources to the jobs that it
// waits for, and to their dependencies. No other job may have them: the older
// jobs of an outer `map` would take each one, and start without bound.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lent_places.h"
#include "server/scheduler/loan.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// Nothing here is stored. Until the master has repeated its Await inputs to a
// new scheduler, lenders count as running, which can only delay other jobs.
class Lending {
 public:
  Lending(CurrentStep& step, JobTable& jobs, WorkerTable& workers,
          const Dependencies& dependencies, const Eligibility& eligibility)
      : step_(step),
        jobs_(jobs),
        workers_(workers),
        dependencies_(dependencies),
        eligibility_(eligibility) {}

  void Await(const input::Await& await);
  // Call this after a Reschedule, which may give a wanted job more to wait for.
  void NoteRescheduled();
  // Ends the loans that are over, looks for deadlocks, and tells the workers
  // what has changed. Returns the held jobs for which WaitOf has changed. Call
  // it once no more jobs can finish in the step.
  std::vector<JobId> Review();
  // Sets `places` and each worker's `loans`. Call it just before placement.
  void CountLoans();
  // Call this when placement has assigned a job from the lender's `ready`.
  void NoteBorrowed(JobId lender, JobId borrower);

  // The loans by their lenders.
  const std::map<JobId, Loan>& loans() const { return loans_; }
  const LentPlaces& places() const { return places_; }
  // What the last Review found of the job's attempt.
  NestedWait WaitOf(JobId id, const Job& job) const;
  // Returns a summary of the deadlock that the job's attempt was in at the last
  // Review, or null.
  const std::string* FindDeadlock(JobId id) const;
  // Fills in the jobs that this one waits for, if it is a lender.
  void Annotate(v1::Job& job) const;

 private:
  using JobSet = absl::flat_hash_set<JobId>;

  // The job, and the lenders that wait for it directly or through others.
  JobSet WaitersFor(JobId id) const;
  // Adds each unfinished one of the jobs to `awaited` or to `circular`.
  void AddAwaited(JobId lender, Loan& loan, const std::vector<JobId>& ids);
  // Adds the jobs and their dependencies to the loan, except for `skipped`.
  void Want(JobId lender, Loan& loan, std::vector<JobId> ids,
            const JobSet& skipped);
  void Forget(JobId lender, JobId wanted);
  // Lists a wanted job as it now is, or takes it out if it has finished.
  void Refresh(JobId lender, Loan& loan, JobId id);
  void RefreshChangedJobs();
  // Whether the attempt that made the loan is still held.
  bool IsCurrent(JobId lender, const Loan& loan) const;
  // Tells the lender's worker if need be. Returns whether `wait` is new.
  bool SetWait(JobId lender, Loan& loan, NestedWait wait);
  void RecallQueuedJobs(KnownWorker& worker);
  // Counts the borrower's CPUs against the loan, unless another loan has them.
  void Charge(JobId lender, Loan& loan, JobId borrower);

  CurrentStep& step_;
  JobTable& jobs_;
  WorkerTable& workers_;
  const Dependencies& dependencies_;
  const Eligibility& eligibility_;

  std::map<JobId, Loan> loans_;
  // Pairs of a wanted job and a lender that wants it.
  absl::btree_set<std::pair<JobId, JobId>> edges_;
  // The result of FindDeadlocks in the last Review.
  std::map<JobId, std::string> deadlocks_;
  // CountLoans computes these two anew. A job is charged to only one of the
  // lenders that want it.
  JobSet charged_;
  LentPlaces places_;
};

}  // namespace drover
