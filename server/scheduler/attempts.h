// Follows each attempt from its assignment to its end, and then decides whether
// the job is finished, retried or repeated.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/scheduler/admission.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/fallback_watchdog.h"
#include "server/scheduler/holds.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/lending.h"
#include "server/scheduler/run_times.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// A method that ends an attempt may remove the job from the table, and one that
// finds it stuck may add a job. Either invalidates the `job` argument.
class Attempts {
 public:
  Attempts(uint64_t seed, CurrentStep& step, JobCounters& counters,
           JobTable& jobs, WorkerTable& workers, RunTimes& run_times,
           Holds& holds, JobAdmission& admission, const Lending& lending)
      : step_(step),
        counters_(counters),
        jobs_(jobs),
        workers_(workers),
        run_times_(run_times),
        holds_(holds),
        admission_(admission),
        lending_(lending),
        watchdog_(step, workers, run_times, lending),
        random_(seed) {}

  // Ignores a report unless it is about an attempt that this worker holds.
  // Moves from the report.
  void HandleReport(KnownWorker& worker, v1::Report& report);
  // Counts output or a progress report as a sign of life, if the worker has no
  // watchdog of its own and the attempt is in no deadlock.
  void NoteProgress(const KnownWorker& worker, Ticket ticket);
  // Call this when Lending::WaitOf has changed for a held job.
  void NoteWaitChanged(JobId id);
  void FailUndecryptable(const input::Undecryptable& undecryptable);

  // Tells the worker to stop the attempt. The caller must Record the job.
  void Stop(JobId id, Job& job, record::Change::Stop why, int32_t signal = 0);
  // Handles an attempt that its worker no longer has. It calls Return if the
  // attempt had not started, and Lose if it had.
  void TakeBack(JobId id, Job& job, const std::string& why);
  // Ends an attempt that will never report, and runs the job again if that is
  // safe. `drained` says that its worker shut down in good order.
  void Lose(JobId id, Job& job, bool drained, const std::string& why);

  // Restarts the fallback watchdog for a worker that has just connected, and
  // repeats the changes of `stuck_after` that the worker may have missed.
  void ResumeWatchdog(const KnownWorker& worker);
  // Gives the attempts of these kinds that are `stuck_when_overdue` their
  // kind's new limit.
  void UpdateStuckLimits(const std::set<std::string>& kinds);
  // Stops the attempts that the fallback watchdog finds timed out, and marks
  // those that it finds stuck.
  void RunWatchdog();

  // The attempt's latest progress report, or null.
  const v1::Progress* FindProgress(JobId id) const;

 private:
  void MarkStarted(JobId id, Job& job);
  void MarkStuck(JobId id, Job& job, v1::Diagnosis diagnosis,
                 const std::string& suspect);
  // A worker sees only that a lender waits for the server. If the attempt has
  // stalled in a deadlock, this makes the summary say so.
  void ExplainStall(JobId id, v1::Diagnosis& diagnosis) const;
  // Makes a stuck attempt STARTED again.
  void MarkMoving(JobId id, Job& job);
  void End(JobId id, Job& job, v1::Report& report);
  // Undoes an assignment that never started, so that it counts as no attempt.
  // `suspect` is set if the worker returned the job because it names that
  // suspect.
  void Return(JobId id, Job& job, const std::string& suspect = "");
  void LearnRunTime(const Job& job, const v1::Result& result);
  void SendStuckLimit(JobId id, const Job& job);

  // Every end of an attempt calls Release and then RecordIfStopped. If that
  // returns false, the caller records the job, usually with RecordResult.
  void Release(JobId id, Job& job, Resources::Ending ending);
  // If a client cancelled or rescheduled the job, records the state that this
  // calls for, whatever the result, and returns true.
  bool RecordIfStopped(JobId id, Job& job, std::unique_ptr<v1::Result>& result);
  // Finishes, retries or repeats the job, as its result and policy say.
  void RecordResult(JobId id, Job& job, std::unique_ptr<v1::Result> result,
                    bool may_retry);
  // `result` may be null.
  void RecordEnd(JobId id, Job& job, v1::Job::State state,
                 Visibility visibility, std::unique_ptr<v1::Result> result);

  CurrentStep& step_;
  JobCounters& counters_;
  JobTable& jobs_;
  WorkerTable& workers_;
  RunTimes& run_times_;
  Holds& holds_;
  JobAdmission& admission_;
  const Lending& lending_;

  FallbackWatchdog watchdog_;
  std::minstd_rand random_;
  absl::flat_hash_map<JobId, v1::Progress> progress_;
};

}  // namespace drover
