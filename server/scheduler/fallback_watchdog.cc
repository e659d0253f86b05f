#include "server/scheduler/fallback_watchdog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace drover {
namespace {

// How long an attempt may take to stop, on a worker with no watchdog.
constexpr Duration kTimeToStop = std::chrono::seconds(10);
// How long the master leaves a timeout to a worker's own watchdog.
constexpr Duration kTimeForWatchdog = std::chrono::minutes(1);

// A limit of zero never ends.
SteadyTime EndOfLimit(SteadyTime start, Duration limit) {
  return limit > Duration(0) ? start + limit : SteadyTime::max();
}

}  // namespace

void FallbackWatchdog::Watch(JobId id, const Job& job) {
  const KnownWorker& worker = workers_.at(job.worker);
  // For a worker with a watchdog, only a timeout in the job's spec is watched.
  if (worker.identity.local() || !job.started() ||
      (worker.has_watchdog && !job.job_class().choices.timeout))
    return;
  const Instant& now = step_.now();
  const Times initial{.started = now.steady - (now.wall - job.since),
                      .last_progress = now.steady};
  Times& times = watched_.try_emplace(id, initial).first->second;
  if (job.stop != record::Change::NOT_STOPPED && !times.told_to_stop)
    times.told_to_stop = now.steady;

  const Deadlines deadlines = DeadlinesOf(id, job, times);
  timers_.erase({times.due, id});
  times.due = std::min({deadlines.timeout, deadlines.unstoppable,
                        deadlines.overdue, deadlines.stalled});
  if (times.due != SteadyTime::max()) timers_.emplace(times.due, id);
}

void FallbackWatchdog::Resume(JobId id, const Job& job) {
  if (const auto entry = watched_.find(id); entry != watched_.end()) {
    entry->second.last_progress = step_.now().steady;
    entry->second.told_to_stop.reset();
  }
  Watch(id, job);
}

void FallbackWatchdog::Forget(JobId id) {
  if (const auto entry = watched_.extract(id))
    timers_.erase({entry.mapped().due, id});
}

bool FallbackWatchdog::NoteProgress(JobId id, const Job& job) {
  const auto entry = watched_.find(id);
  if (entry == watched_.end()) return false;
  Times& times = entry->second;
  times.last_progress = step_.now().steady;
  return times.last_progress <
         EndOfLimit(times.started, run_times_.StuckAfter(*job.class_queue));
}

std::optional<JobId> FallbackWatchdog::TakeDue() {
  if (timers_.empty()) return std::nullopt;
  const auto [due, id] = *timers_.begin();
  if (due > step_.now().steady) {
    step_.WakeAt(due);
    return std::nullopt;
  }
  timers_.erase(timers_.begin());
  return id;
}

bool FallbackWatchdog::HasTimedOut(JobId id, const Job& job) const {
  return step_.now().steady >= DeadlinesOf(id, job, watched_.at(id)).timeout;
}

std::optional<v1::Diagnosis> FallbackWatchdog::Diagnose(JobId id,
                                                        const Job& job) const {
  const Times& times = watched_.at(id);
  const Deadlines deadlines = DeadlinesOf(id, job, times);
  const SteadyTime now = step_.now().steady;
  v1::Diagnosis diagnosis;
  std::string symptom;
  if (times.told_to_stop && now >= deadlines.unstoppable) {
    diagnosis.set_cause(v1::Diagnosis::UNSTOPPABLE);
    symptom = absl::StrCat("was told to stop ",
                           FormatDuration(now - *times.told_to_stop),
                           " ago and has not ended");
  } else if (now >= deadlines.overdue) {
    diagnosis.set_cause(v1::Diagnosis::OVERDUE);
    symptom = "has run for " + FormatDuration(now - times.started);
  } else if (now >= deadlines.stalled) {
    diagnosis.set_cause(v1::Diagnosis::STALLED);
    *diagnosis.mutable_quiet_for() = ToProto(now - times.last_progress);
    symptom = "has sent no output or progress for " +
              FormatDuration(now - times.last_progress);
  } else {
    return std::nullopt;
  }
  *diagnosis.mutable_create_time() = ToProto(step_.now().wall);
  *diagnosis.mutable_running_for() =
      ToProto(std::max(now - times.started, Duration(0)));
  diagnosis.set_summary(absl::StrCat(
      "job ", id.value(), " ", symptom, " on worker ",
      workers_.at(job.worker).name(), ", which has no watchdog to say why"));
  return diagnosis;
}

FallbackWatchdog::Deadlines FallbackWatchdog::DeadlinesOf(
    JobId id, const Job& job, const Times& times) const {
  const bool has_watchdog = workers_.at(job.worker).has_watchdog;
  const Policy& policy = job.policy();
  Deadlines deadlines;
  if (!times.told_to_stop) {
    // A worker's watchdog goes by the policy that came with the assignment, and
    // a reload may have changed the policy since. Only a timeout in the job's
    // own spec is sure to be the same.
    deadlines.timeout =
        has_watchdog
            ? EndOfLimit(times.started + kTimeForWatchdog,
                         job.job_class().choices.timeout.value_or(Duration(0)))
            : EndOfLimit(times.started, policy.timeout);
  }
  // A worker with a watchdog finds its own stuck attempts. The master cannot
  // even tell that a stop is late, as it does not know the worker's kill_grace.
  if (job.hold != record::Change::RUNNING || has_watchdog) return deadlines;
  if (times.told_to_stop) {
    deadlines.unstoppable = *times.told_to_stop + kTimeToStop;
  } else {
    deadlines.overdue =
        EndOfLimit(times.started, run_times_.StuckAfter(*job.class_queue));
    if (lending_.WaitOf(id, job) != NestedWait::kExcused)
      deadlines.stalled = EndOfLimit(times.last_progress, policy.stall_after);
  }
  return deadlines;
}

}  // namespace drover
