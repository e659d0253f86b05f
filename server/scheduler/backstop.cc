// The master applies a job's timeout and stuck rules where its worker does not.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/scheduler/scheduler.h"

namespace drover {
namespace {

// How long an attempt may take to stop, on a worker with no watchdog.
constexpr Duration kTimeToStop = std::chrono::seconds(10);
// How long the master leaves a timeout to a worker's own watchdog.
constexpr Duration kTimeForWatchdog = std::chrono::minutes(1);

// Each is SteadyTime::max() if it does not apply.
struct Deadlines {
  SteadyTime timeout = SteadyTime::max();
  SteadyTime unstoppable = SteadyTime::max();
  SteadyTime overdue = SteadyTime::max();
  SteadyTime stalled = SteadyTime::max();
};

// A limit of zero is off.
SteadyTime EndOfLimit(SteadyTime start, Duration limit) {
  return limit > Duration(0) ? start + limit : SteadyTime::max();
}

Deadlines DeadlinesOf(const Job& job, const KnownWorker& worker,
                      const AttemptTimers::Times& times) {
  const Policy& policy = job.class_queue->policy;
  Deadlines deadlines;
  if (!times.told_to_stop) {
    // A watchdog goes by the policy that it was sent, so only the job's own
    // timeout, which no reload changes, is sure to be the same.
    deadlines.timeout =
        worker.has_watchdog
            ? EndOfLimit(times.started + kTimeForWatchdog,
                         job.class_queue->job_class->choices.timeout.value_or(
                             Duration(0)))
            : EndOfLimit(times.started, policy.timeout);
  }
  // Only a worker's watchdog knows how long its kill_grace is.
  if (job.hold != record::Change::RUNNING || worker.has_watchdog)
    return deadlines;
  if (times.told_to_stop) {
    deadlines.unstoppable = *times.told_to_stop + kTimeToStop;
  } else {
    deadlines.overdue = EndOfLimit(times.started, policy.stuck_after);
    deadlines.stalled = EndOfLimit(times.last_progress, policy.stall_after);
  }
  return deadlines;
}

// None unless the attempt is stuck by now.
std::optional<v1::Diagnosis> Diagnose(JobId id, const KnownWorker& worker,
                                      const AttemptTimers::Times& times,
                                      const Deadlines& deadlines, Instant now) {
  v1::Diagnosis diagnosis;
  std::string complaint;
  if (times.told_to_stop && now.steady >= deadlines.unstoppable) {
    diagnosis.set_cause(v1::Diagnosis::UNSTOPPABLE);
    complaint = absl::StrCat("was told to stop ",
                             FormatDuration(now.steady - *times.told_to_stop),
                             " ago and has not ended");
  } else if (now.steady >= deadlines.overdue) {
    diagnosis.set_cause(v1::Diagnosis::OVERDUE);
    complaint = "has run for " + FormatDuration(now.steady - times.started);
  } else if (now.steady >= deadlines.stalled) {
    diagnosis.set_cause(v1::Diagnosis::STALLED);
    *diagnosis.mutable_quiet_for() = ToProto(now.steady - times.last_progress);
    complaint = "has sent no output or progress for " +
                FormatDuration(now.steady - times.last_progress);
  } else {
    return std::nullopt;
  }
  *diagnosis.mutable_create_time() = ToProto(now.wall);
  *diagnosis.mutable_running_for() =
      ToProto(std::max(now.steady - times.started, Duration(0)));
  diagnosis.set_summary(absl::StrCat("job ", id.value(), " ", complaint,
                                     " on worker ", worker.identity.name(),
                                     ", which has no watchdog to say why"));
  return diagnosis;
}

}  // namespace

void Scheduler::SetBackstop(JobId id, const Job& job) {
  const KnownWorker& worker = workers_.at(job.worker);
  const bool stopping = job.stop != Change::NOT_STOPPED;
  if (worker.identity.local() || !job.started() ||
      (worker.has_watchdog && !job.class_queue->job_class->choices.timeout))
    return;
  AttemptTimers::Times& times =
      backstop_.Add(id, {.started = now_.steady - (now_.wall - job.since),
                         .last_progress = now_.steady});
  if (stopping && !times.told_to_stop) times.told_to_stop = now_.steady;
  const Deadlines deadlines = DeadlinesOf(job, worker, times);
  backstop_.SetDue(id, std::min({deadlines.timeout, deadlines.unstoppable,
                                 deadlines.overdue, deadlines.stalled}));
}

void Scheduler::ResumeBackstop(JobId id, const Job& job) {
  // While the worker was away it could neither show progress nor hear a stop.
  if (AttemptTimers::Times* times = backstop_.Find(id))
    *times = {.started = times->started, .last_progress = now_.steady};
  SetBackstop(id, job);
}

void Scheduler::NoteProgress(const KnownWorker& worker, Ticket ticket) {
  if (worker.has_watchdog || !worker.held.contains(ticket.job)) return;
  Job& job = jobs_.at(ticket.job);
  AttemptTimers::Times* times = backstop_.Find(ticket.job);
  if (times == nullptr || job.ticket != ticket.number) return;
  times->last_progress = now_.steady;
  if (now_.steady <
      EndOfLimit(times->started, job.class_queue->policy.stuck_after))
    Move(ticket.job, job);
}

void Scheduler::ApplyBackstop() {
  while (const std::optional<JobId> id = backstop_.TakeDue(now_.steady)) {
    Job& job = jobs_.at(*id);
    const KnownWorker& worker = workers_.at(job.worker);
    // Its next hello sets the timer again.
    if (!worker.channel) continue;
    const AttemptTimers::Times times = *backstop_.Find(*id);
    const Deadlines deadlines = DeadlinesOf(job, worker, times);
    if (now_.steady >= deadlines.timeout) {
      TellToStop(*id, job, Change::TIMEOUT);
      Record(*id, job, job.state, /*is_event=*/false);
    } else if (const auto found =
                   Diagnose(*id, worker, times, deadlines, now_)) {
      Hang(*id, job, *found);
    }
    // Hang may have added a job, which moves the others.
    SetBackstop(*id, jobs_.at(*id));
  }
}

}  // namespace drover
