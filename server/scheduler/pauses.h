// Pauses queues, and the jobs of attached clients that are suspended (as by
// Ctrl-Z). This class records the pause and deals with the jobs that workers
// already hold. The class `Eligibility` keeps the others from being placed.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/worker_table.h"

namespace drover {

class Pauses {
 public:
  Pauses(CurrentStep& step, const JobTable& jobs, ReadyQueues& ready,
         const WorkerTable& workers, Eligibility& eligibility)
      : step_(step),
        jobs_(jobs),
        ready_(ready),
        workers_(workers),
        eligibility_(eligibility) {}

  absl::Status SetQueuePaused(const std::string& queue, bool paused);
  // Suspends or resumes an attachment's jobs as its saved state says, and
  // ignores other saved states. `value` is empty for one that is deleted.
  void ApplySavedState(const std::string& key, const std::string& value);
  // Tells a worker that has just connected of the pauses that it missed.
  void CatchUp(const KnownWorker& worker);

 private:
  // Asks the worker to return the unstarted jobs of paused queues.
  void RecallPaused(const KnownWorker& worker);
  // Tells the worker whether its attempts of this attachment are suspended.
  void SendSuspension(const KnownWorker& worker, const std::string& attachment);

  CurrentStep& step_;
  const JobTable& jobs_;
  ReadyQueues& ready_;
  const WorkerTable& workers_;
  Eligibility& eligibility_;
};

}  // namespace drover
