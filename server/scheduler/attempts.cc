#include "server/scheduler/attempts.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/model/failure.h"

namespace drover {
namespace {

using record::Change;

constexpr Duration kLongestBackoff = std::chrono::hours(1);

// How long a job waits after a worker has returned it for a suspect that cannot
// be added to the job, as when the job has too many. Without a pause it might
// go back and forth at full speed.
constexpr Duration kPauseAfterVainReturn = std::chrono::seconds(1);

constexpr char kStuckIsFinal[] = ", and a stuck job is never retried";

// The delay before a retry. It doubles with each failure, and up to a quarter
// is taken off at random.
Duration Backoff(Duration first, int32_t failures, std::minstd_rand& random) {
  Duration pause = first;
  for (int i = 1; i < std::min(failures, 64) && pause < kLongestBackoff; ++i)
    pause *= 2;
  pause = std::min(pause, std::max(first, kLongestBackoff));
  return pause - Duration(std::uniform_int_distribution<int64_t>(
                     0, pause.count() / 4)(random));
}

Resources::Ending EndingOf(const v1::Report& report) {
  using enum Resources::Ending;
  if (!report.result().has_failure())
    return report.stopped() ? kOther : kSucceeded;
  switch (report.result().failure().reason()) {
    case v1::Failure::KILLED_STUCK:
    case v1::Failure::TIMED_OUT:
      return kKilled;
    case v1::Failure::SPAWN_ERROR:
      return kNeverRan;
    case v1::Failure::EXIT_CODE:
    case v1::Failure::SIGNAL:
    case v1::Failure::HANDLER_ERROR:
      return report.stopped() ? kOther : kFailed;
    default:
      return kOther;
  }
}

}  // namespace

void Attempts::HandleReport(KnownWorker& worker, v1::Report& report) {
  const JobId id(report.job_id());
  Job* job = jobs_.Find(id);
  if (job == nullptr || !job->held() || job->worker != worker.id() ||
      job->ticket != report.ticket())
    return;

  if (report.kind() == v1::Report::RETURNED) {
    if (!job->started()) return Return(id, *job, report.suspect());
    return Lose(id, *job, /*drained=*/false, "its worker gave it back");
  }
  // Every other kind of report implies that the attempt has started.
  if (!job->started()) MarkStarted(id, *job);
  switch (report.kind()) {
    case v1::Report::STUCK:
      if (job->hold != Change::HUNG)
        MarkStuck(id, *job, report.diagnosis(), report.suspect());
      break;
    case v1::Report::DIAGNOSED:
      if (job->hold != Change::HUNG) break;
      if (report.has_diagnosis()) ExplainStall(id, *report.mutable_diagnosis());
      jobs_.Record(id, *job, job->state, Visibility::kHidden)
          .set_allocated_diagnosis(report.release_diagnosis());
      break;
    case v1::Report::MOVING:
      MarkMoving(id, *job);
      break;
    case v1::Report::PROGRESS:
      progress_[id] = std::move(*report.mutable_progress());
      NoteProgress(worker, {id, job->ticket});
      break;
    case v1::Report::ENDED:
      worker.last_turnover = step_.now().steady;
      worker.recalled = false;
      End(id, *job, report);
      break;
    default:
      break;
  }
}

void Attempts::NoteProgress(const KnownWorker& worker, Ticket ticket) {
  if (worker.has_watchdog || !worker.held.contains(ticket.job)) return;
  Job& job = jobs_.at(ticket.job);
  if (job.ticket != ticket.number ||
      lending_.WaitOf(ticket.job, job) == NestedWait::kDeadlocked)
    return;
  const bool is_moving = watchdog_.NoteProgress(ticket.job, job);
  if (is_moving) MarkMoving(ticket.job, job);
}

void Attempts::NoteWaitChanged(JobId id) {
  Job& job = jobs_.at(id);
  if (workers_.at(job.worker).has_watchdog) return;
  const bool is_moving = watchdog_.NoteProgress(id, job);
  if (is_moving && lending_.WaitOf(id, job) == NestedWait::kExcused)
    MarkMoving(id, job);
  watchdog_.Watch(id, job);
}

void Attempts::FailUndecryptable(const input::Undecryptable& undecryptable) {
  const Job* job = jobs_.Find(undecryptable.ticket.job);
  if (job == nullptr || !job->held()) return;
  // The worker never got the assignment, so the report is made up for it.
  v1::Report report;
  report.set_job_id(undecryptable.ticket.job.value());
  report.set_ticket(undecryptable.ticket.number);
  report.set_kind(v1::Report::ENDED);
  SetFailure(v1::Failure::SPAWN_ERROR,
             "its environment cannot be decrypted: " + undecryptable.why,
             *report.mutable_result());
  HandleReport(workers_.at(job->worker), report);
}

void Attempts::Stop(JobId id, Job& job, Change::Stop why, int32_t signal) {
  job.stop = why;
  watchdog_.Watch(id, job);
  // A disconnected worker is told when it comes back.
  if (const ChannelId channel = workers_.at(job.worker).channel)
    step_.UpdateFor(channel).stops.push_back({id, job.ticket, signal});
}

void Attempts::ResumeWatchdog(const KnownWorker& worker) {
  for (const JobId id : worker.HeldJobs()) {
    watchdog_.Resume(id, jobs_.at(id));
    SendStuckLimit(id, jobs_.at(id));
  }
}

void Attempts::UpdateStuckLimits(const std::set<std::string>& kinds) {
  if (kinds.empty()) return;
  std::vector<JobId> affected;
  for (const auto& [worker_id, worker] : workers_.all()) {
    for (const JobId id : worker.held) {
      const Job& job = jobs_.at(id);
      if (job.policy().stuck_when_overdue && kinds.contains(job.kind()))
        affected.push_back(id);
    }
  }
  std::ranges::sort(affected);
  for (const JobId id : affected) {
    watchdog_.Watch(id, jobs_.at(id));
    SendStuckLimit(id, jobs_.at(id));
  }
}

void Attempts::SendStuckLimit(JobId id, const Job& job) {
  if (!job.policy().stuck_when_overdue || job.hold == Change::HUNG) return;
  const Duration limit = run_times_.StuckAfter(*job.class_queue);
  const ChannelId channel = workers_.at(job.worker).channel;
  if (channel && limit > Duration(0))
    step_.UpdateFor(channel).stuck_limits.push_back({{id, job.ticket}, limit});
}

void Attempts::RunWatchdog() {
  while (const std::optional<JobId> id = watchdog_.TakeDue()) {
    Job& job = jobs_.at(*id);
    // A disconnected worker's timers are set again when it comes back.
    if (!workers_.at(job.worker).channel) continue;
    if (watchdog_.HasTimedOut(*id, job)) {
      Stop(*id, job, Change::TIMEOUT);
      jobs_.Record(*id, job, job.state, Visibility::kHidden);
    } else if (const auto diagnosis = watchdog_.Diagnose(*id, job)) {
      MarkStuck(*id, job, *diagnosis, /*suspect=*/"");
    }
    // MarkStuck may have added a job, which invalidates `job`.
    watchdog_.Watch(*id, jobs_.at(*id));
  }
}

const v1::Progress* Attempts::FindProgress(JobId id) const {
  const auto found = progress_.find(id);
  return found == progress_.end() ? nullptr : &found->second;
}

void Attempts::MarkStarted(JobId id, Job& job) {
  const WallTime now = step_.now().wall;
  counters_.queue_wait.Observe(std::max(now - job.since, Duration(0)));
  holds_.MarkRunning(id, job);
  job.since = now;
  jobs_.Record(id, job, v1::Job::STARTED, Visibility::kEvent);
  watchdog_.Watch(id, job);
}

void Attempts::MarkStuck(JobId id, Job& job, v1::Diagnosis diagnosis,
                         const std::string& suspect) {
  ExplainStall(id, diagnosis);
  holds_.MarkHung(id, job, suspect);
  const Policy& policy = job.policy();
  const bool alert =
      !std::exchange(job.alerted, true) && !policy.on_stuck_task.empty();
  ++counters_.stuck;
  if (policy.on_stuck == v1::JobSpec::KILL && job.stop == Change::NOT_STOPPED)
    Stop(id, job, Change::KILL);
  Change& change = jobs_.Record(id, job, v1::Job::STUCK, Visibility::kEvent);
  *change.mutable_diagnosis() = diagnosis;
  if (alert)
    admission_.ScheduleStuckAlert(policy.on_stuck_task, id,
                                  job.job_class().confined, diagnosis);
}

void Attempts::ExplainStall(JobId id, v1::Diagnosis& diagnosis) const {
  const std::string* deadlock = lending_.FindDeadlock(id);
  if (deadlock != nullptr && diagnosis.cause() == v1::Diagnosis::STALLED)
    diagnosis.set_summary(*deadlock);
}

void Attempts::MarkMoving(JobId id, Job& job) {
  // An attempt that is being stopped stays STUCK, whatever it does as it dies.
  if (job.hold != Change::HUNG || job.stop != Change::NOT_STOPPED) return;
  holds_.MarkRunning(id, job);
  jobs_.Record(id, job, v1::Job::STARTED, Visibility::kEvent);
  watchdog_.Watch(id, job);
  SendStuckLimit(id, job);
}

void Attempts::End(JobId id, Job& job, v1::Report& report) {
  v1::Result& result = *report.mutable_result();
  counters_.run_time.Observe(FromProto(result.run_time()));
  if (result.failure().reason() == v1::Failure::OUT_OF_MEMORY)
    ++counters_.out_of_memory;
  if (job.stop == Change::KILL && report.stopped()) {
    SetFailure(v1::Failure::KILLED_STUCK,
               "it got stuck, and was killed as on_stuck asks", result);
  } else if (job.stop == Change::TIMEOUT && report.stopped()) {
    SetFailure(v1::Failure::TIMED_OUT,
               "timed out after " + FormatDuration(job.policy().timeout),
               result);
  }
  if (result.failure().reason() == v1::Failure::WORKER_LOST)
    return Lose(id, job, /*drained=*/false,
                "its worker lost touch with the server");
  const Resources::Ending ending = EndingOf(report);
  if (ending == Resources::Ending::kSucceeded) LearnRunTime(job, result);
  Release(id, job, ending);
  // If this attempt's command ran, the attached client has said whether any
  // attempt so far has read its input. That answer replaces `input_in_doubt`.
  const bool was_read = result.input_use() != v1::Result::INPUT_USE_UNSPECIFIED;
  if (was_read || result.has_exit_code()) job.input_in_doubt = was_read;
  std::unique_ptr<v1::Result> owned(report.release_result());
  if (RecordIfStopped(id, job, owned)) return;
  // A job that timed out may be retried even if it was stuck first, because its
  // attempt is known to be gone.
  const bool stuck = job.state == v1::Job::STUCK &&
                     result.failure().reason() != v1::Failure::TIMED_OUT;
  // SPENT means that the input has been read and cannot be replayed.
  const bool spent = result.input_use() == v1::Result::SPENT;
  const bool retries_left = job.failures + 1 < job.policy().max_attempts;
  const bool repeats = job.job_class().repeat_after > Duration(0);
  if (result.has_failure()) {
    std::string& message = *result.mutable_failure()->mutable_message();
    if (stuck && retries_left) {
      message += kStuckIsFinal;
    } else if (spent && (repeats || retries_left) &&
               result.failure().reason() != v1::Failure::INPUT_LOST) {
      message +=
          ", and it is not run again, as its standard input cannot be replayed";
    }
  }
  RecordResult(id, job, std::move(owned), /*may_retry=*/!stuck && !spent);
}

void Attempts::LearnRunTime(const Job& job, const v1::Result& result) {
  // The run time of an attempt that was stuck on a suspect measures that
  // outage, and says nothing about the job's kind.
  if (job.alerted && !job.job_class().suspects.empty()) return;
  run_times_.Learn(job.kind(), result.has_run_time()
                                   ? FromProto(result.run_time())
                                   : step_.now().wall - job.since);
}

void Attempts::TakeBack(JobId id, Job& job, const std::string& why) {
  if (!job.started()) return Return(id, job);
  Lose(id, job, /*drained=*/false, why);
}

void Attempts::Return(JobId id, Job& job, const std::string& suspect) {
  Release(id, job, Resources::Ending::kNeverRan);
  --job.attempt;
  std::unique_ptr<v1::Result> none;
  if (RecordIfStopped(id, job, none)) return;
  if (!suspect.empty()) {
    std::vector<std::string> suspects =
        Resources::SuspectsAfterReturn(job.job_class(), suspect);
    if (suspects == job.job_class().suspects) {
      job.since = step_.now().wall + kPauseAfterVainReturn;
    } else {
      jobs_.SetSuspects(job, std::move(suspects));
    }
  }
  jobs_.Record(id, job, v1::Job::ACCEPTED, Visibility::kHidden);
}

void Attempts::Lose(JobId id, Job& job, bool drained, const std::string& why) {
  const bool started = job.started();
  // A drained worker has reported every start, so this attempt never ran.
  if (!started && drained) return Return(id, job);

  // The loss counts as an interruption only if the job may have caused it.
  const bool counts = !drained && !workers_.at(job.worker).broke_protocol &&
                      (started || job.may_crash_worker);
  auto result = std::make_unique<v1::Result>();
  const auto explain = [&](const char* consequence) {
    SetFailure(v1::Failure::WORKER_LOST, absl::StrCat(why, consequence),
               *result);
  };
  explain("");
  if (job.job_class().client_has_input) job.input_in_doubt = true;
  Release(id, job, Resources::Ending::kOther);
  if (RecordIfStopped(id, job, result)) return;

  if (job.state == v1::Job::STUCK) {
    explain(kStuckIsFinal);
  } else if (job.job_class().at_most_once) {
    explain(", and the job is at_most_once");
  } else if (counts && ++job.interruptions > kMaxInterruptions) {
    explain(", and the job has been interrupted too often");
  } else {
    if (!started) job.may_crash_worker = true;
    job.since = step_.now().wall;
    Change& change =
        jobs_.Record(id, job, v1::Job::ACCEPTED,
                     started ? Visibility::kEvent : Visibility::kHidden);
    if (started) change.set_allocated_result(result.release());
    return;
  }
  RecordResult(id, job, std::move(result), /*may_retry=*/false);
}

void Attempts::Release(JobId id, Job& job, Resources::Ending ending) {
  holds_.Remove(id, job, ending);
  if (!progress_.empty()) progress_.erase(id);
  watchdog_.Forget(id);
  job.alerted = false;
}

bool Attempts::RecordIfStopped(JobId id, Job& job,
                               std::unique_ptr<v1::Result>& result) {
  const Change::Stop stop = std::exchange(job.stop, Change::NOT_STOPPED);
  if (stop == Change::CANCEL) {
    RecordEnd(id, job, v1::Job::CANCELLED, Visibility::kEvent,
              std::move(result));
  } else if (stop == Change::SUPERSEDE) {
    RecordEnd(id, job, job.state, Visibility::kHidden, std::move(result));
  }
  return stop == Change::CANCEL || stop == Change::SUPERSEDE;
}

void Attempts::RecordResult(JobId id, Job& job,
                            std::unique_ptr<v1::Result> result,
                            bool may_retry) {
  const Policy& policy = job.policy();
  const Duration period = job.job_class().repeat_after;
  const WallTime now = step_.now().wall;
  v1::Job::State state =
      result->has_failure() ? v1::Job::FAILED : v1::Job::COMPLETED;
  if (result->has_failure() && may_retry &&
      ++job.failures < policy.max_attempts) {
    state = v1::Job::ACCEPTED;
    job.since = now + Backoff(policy.retry_backoff, job.failures, random_);
  } else if (period > Duration(0) && result->input_use() != v1::Result::SPENT) {
    state = v1::Job::ACCEPTED;
    job.since = now + period;
    job.failures = 0;
    job.interruptions = 0;
    job.may_crash_worker = false;
  }
  RecordEnd(id, job, state, Visibility::kEvent, std::move(result));
}

void Attempts::RecordEnd(JobId id, Job& job, v1::Job::State state,
                         Visibility visibility,
                         std::unique_ptr<v1::Result> result) {
  // If the job runs again, its worker will check it anew.
  if (!job.job_class().suspects.empty()) jobs_.SetSuspects(job, {});
  const int64_t keep = job.policy().keep_output_bytes;
  Change& change = jobs_.Record(id, job, state, visibility);
  if (keep != kDefaultKeptOutputBytes) change.set_keep_output_bytes(keep);
  change.set_allocated_result(result.release());
}

}  // namespace drover
