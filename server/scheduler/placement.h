// Sends ready jobs to workers, and takes queued jobs back from a slow worker
// when another worker is idle.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/scheduler/claims.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/eligibility.h"
#include "server/scheduler/holds.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lending.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/router.h"
#include "server/scheduler/run_times.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// ReadyQueues says which job is next, Eligibility which workers it may go to,
// and the Router which of those gets it. A job that finds no room makes
// reservations, which hold for the rest of the step.
class Placement {
 public:
  Placement(const std::string& router, CurrentStep& step, JobTable& jobs,
            ReadyQueues& ready, WorkerTable& workers,
            const Resources& resources, const RunTimes& run_times,
            Eligibility& eligibility, Holds& holds, Lending& lending)
      : router_(MakeRouter(router).value()),
        step_(step),
        jobs_(jobs),
        ready_(ready),
        workers_(workers),
        resources_(resources),
        run_times_(run_times),
        eligibility_(eligibility),
        holds_(holds),
        lending_(lending) {}

  // Assigns jobs until none may run or every worker is full. The jobs that
  // lenders wait for go first, then those with claims, and then the rest.
  void PlaceReadyJobs();
  void RecallFromSlowWorkers();
  // Takes back the queued jobs from the workers that may run only a few of
  // their kind (see Resources::RestrictsKind), as they would
  // otherwise start regardless.
  void RecallRestricted();
  // Sends the list of suspects to each worker that has an older one.
  void ReportSuspects();
  // Tells remote workers whether jobs are waiting for a slot, and what room is
  // kept there. A worker that has several masters divides its slots by this.
  void ReportBacklog();

 private:
  void PlaceAwaitedJobs();
  // Assigns the job in the lender's place, and returns whether it could.
  bool Borrow(JobId lender, const Loan& loan, JobId id);
  void PlaceClaimedJobs();
  // Assigns the first job of the class, or returns why it cannot.
  std::optional<Refusal> PlaceFirst(ClassQueue& class_queue);

  // These three are for a job that has passed Eligibility::Check, which has set
  // `candidates_`. The first two return whether they have assigned the job, and
  // whether they have kept room for it anywhere.
  bool AssignToCandidate(JobId id, Job& job);
  bool KeepRoomOnCandidates(JobId id, const Job& job);
  // Gives the job a claim if a candidate has CPUs free that are of no use to
  // it.
  void ClaimIfTooLarge(JobId id, const Job& job);

  void Assign(JobId id, Job& job, KnownWorker& worker);

  std::unique_ptr<Router> router_;
  CurrentStep& step_;
  JobTable& jobs_;
  ReadyQueues& ready_;
  WorkerTable& workers_;
  const Resources& resources_;
  const RunTimes& run_times_;
  Eligibility& eligibility_;
  Holds& holds_;
  Lending& lending_;

  Claims claims_;

  // Scratch space, kept to save an allocation for each job.
  std::vector<Router::Candidate> candidates_;
};

}  // namespace drover
