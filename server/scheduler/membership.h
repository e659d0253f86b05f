// Handles the messages of workers, and their coming and going: hellos,
// goodbyes, closed channels and expired leases.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/scheduler/attempts.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/eligibility.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/pauses.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/worker_table.h"

namespace drover {

class Membership {
 public:
  Membership(Duration lease, CurrentStep& step, JobCounters& counters,
             JobTable& jobs, WorkerTable& workers, Resources& resources,
             Eligibility& eligibility, Pauses& pauses, Attempts& attempts)
      : lease_(lease),
        step_(step),
        counters_(counters),
        jobs_(jobs),
        workers_(workers),
        resources_(resources),
        eligibility_(eligibility),
        pauses_(pauses),
        attempts_(attempts) {}

  // Adds the recovered workers, disconnected and each with a full lease. See
  // SchedulerOptions for `taken_over_instance`.
  void Restore(const RecoveredState& recovered,
               const std::string& taken_over_instance);
  // Removes the built-in workers that died with the previous master's process.
  void RemoveDeadLocalWorkers();

  // Moves from the message.
  void HandleMessage(input::FromWorker& from);
  void HandleClose(const input::ChannelClosed& closed);

  // Removes the workers that have been silent for a whole lease.
  void ExpireLeases();
  // Forgets the hangs counted against a worker's name once it has been gone for
  // a whole lease. Until then the worker may only be restarting.
  void ForgetDepartedWorkers();

 private:
  // Connects the worker to the channel. Returns null if the hello is refused.
  KnownWorker* HandleHello(const input::FromWorker& from);
  // Compares the attempts that the worker says it holds with those that the
  // master expects, stops the surplus ones and takes back the missing ones.
  void Reconcile(KnownWorker& worker, const v1::Hello& hello);
  // Removes the worker for good. The attempts that it holds are lost.
  void Remove(KnownWorker& worker, bool drained, const std::string& why);

  const Duration lease_;
  CurrentStep& step_;
  JobCounters& counters_;
  JobTable& jobs_;
  WorkerTable& workers_;
  Resources& resources_;
  Eligibility& eligibility_;
  Pauses& pauses_;
  Attempts& attempts_;

  WorkerId last_worker_;
  std::vector<WorkerId> dead_local_workers_;
  // When to forget each departed worker, by name.
  std::map<std::string, SteadyTime> forget_at_;
};

}  // namespace drover
