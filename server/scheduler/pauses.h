// Pauses queues, and the jobs of attached clients that are suspended (as by
// Ctrl-Z). Eligibility keeps such jobs from being placed; this class records
// the pause and deals with the jobs that workers already hold.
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
  // If the saved state is an attachment's, takes from it whether the client is
  // suspended. `value` is empty for a saved state that is deleted.
  void ReadSavedState(const std::string& key, const std::string& value);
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
