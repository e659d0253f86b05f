// The master's own timers for attempts on remote workers. A third-party worker
// may have no watchdog, so these apply its timeouts and find its stuck
// attempts. For a worker with a watchdog, they only apply a timeout that it has
// missed by a minute.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "server/scheduler/current_step.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lending.h"
#include "server/scheduler/run_times.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// This class only keeps time. The class `Attempts` acts on what it finds.
class FallbackWatchdog {
 public:
  FallbackWatchdog(CurrentStep& step, const WorkerTable& workers,
                   const RunTimes& run_times, const Lending& lending)
      : step_(step),
        workers_(workers),
        run_times_(run_times),
        lending_(lending) {}

  // Sets the attempt's timer, if it needs one. Call it whenever the job's
  // `hold`, `stop`, `stuck_after` or wait has changed, and after TakeDue has
  // returned the job.
  void Watch(JobId id, const Job& job);
  // Like Watch, for a worker that has just connected. While the worker was away
  // it could neither show progress nor hear a stop, so those clocks restart.
  void Resume(JobId id, const Job& job);
  void Forget(JobId id);
  // Restarts the `stall_after` clock. Returns true if the attempt is watched
  // and within its `stuck_after`, so that it should no longer count as stuck.
  bool NoteProgress(JobId id, const Job& job);

  // Returns a job whose timer has run out. If there is none, asks for a step at
  // the next timer.
  std::optional<JobId> TakeDue();
  bool HasTimedOut(JobId id, const Job& job) const;
  // Returns a diagnosis if the attempt is stuck by now.
  std::optional<v1::Diagnosis> Diagnose(JobId id, const Job& job) const;

 private:
  struct Times {
    SteadyTime started;
    SteadyTime last_progress;
    std::optional<SteadyTime> told_to_stop;
    // The attempt's key in `timers_`.
    SteadyTime due = SteadyTime::max();
  };

  // Each is SteadyTime::max() if it does not apply. The last three make the
  // attempt stuck: it has ignored a stop, or passed `stuck_after` or
  // `stall_after`.
  struct Deadlines {
    SteadyTime timeout = SteadyTime::max();
    SteadyTime unstoppable = SteadyTime::max();
    SteadyTime overdue = SteadyTime::max();
    SteadyTime stalled = SteadyTime::max();
  };

  Deadlines DeadlinesOf(JobId id, const Job& job, const Times& times) const;

  CurrentStep& step_;
  const WorkerTable& workers_;
  const RunTimes& run_times_;
  const Lending& lending_;

  std::map<JobId, Times> watched_;
  std::set<std::pair<SteadyTime, JobId>> timers_;
};

}  // namespace drover
