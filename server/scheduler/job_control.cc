#include "server/scheduler/job_control.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "server/model/spec.h"

namespace drover {

Reply JobControl::Cancel(const input::Cancel& cancel) {
  Reply reply{.call = cancel.call};
  for (const JobId id : cancel.jobs) {
    Job* job = jobs_.Find(id);
    if (job == nullptr || IsFinished(job->state)) continue;
    reply.affected.push_back(id);
    if (job->awaits_dependencies) {
      dependencies_.Cancel(id);
    } else if (!job->held() || job->stop == record::Change::SUPERSEDE) {
      // A superseded attempt is already stopping, and need not be waited for.
      jobs_.Record(id, *job, v1::Job::CANCELLED, Visibility::kEvent);
    } else if (job->stop != record::Change::CANCEL) {
      // The job becomes CANCELLED only when its attempt has ended.
      attempts_.Stop(id, *job, record::Change::CANCEL, cancel.signal);
      jobs_.Record(id, *job, job->state, Visibility::kHidden);
    }
  }
  return reply;
}

Reply JobControl::Reschedule(input::Reschedule& reschedule) {
  if (reschedule.confine) {
    RescheduleSet& set = reschedule.reschedule_set;
    for (auto* group : {&set.jobs, &set.dependants}) {
      for (StoredJob& stored : *group) stored.job_class.confined = true;
    }
  }
  const auto chosen = ChooseJobs(reschedule);
  Reply reply{reschedule.call, chosen.status()};
  if (!chosen.ok() || chosen->empty()) return reply;
  for (const StoredJob* stored : *chosen) {
    if (!jobs_.IsUnfinished(stored->id())) dependencies_.Reopen(stored->id());
  }
  for (const StoredJob* stored : *chosen)
    RunAgain(*stored, reschedule.reschedule_set.lookup);
  recent_.NoteInvalidation(step_.last_change());
  // Some jobs may fail again at once because of another dependency, and the
  // reply leaves those out.
  dependencies_.Propagate();
  for (const StoredJob* stored : *chosen) {
    const JobId id = stored->id();
    if (jobs_.IsUnfinished(id)) reply.affected.push_back(id);
  }
  std::ranges::sort(reply.affected);
  return reply;
}

absl::StatusOr<std::vector<const StoredJob*>> JobControl::ChooseJobs(
    input::Reschedule& reschedule) const {
  RescheduleSet& set = reschedule.reschedule_set;
  DROVER_RETURN_IF_ERROR(dependencies_.Refresh(set.lookup));
  const auto linked = recent_.LinkedSince(set.lookup.as_of);
  std::vector<const StoredJob*> chosen;
  UniqueKeys::Claims claims;
  int64_t total = jobs_.size();
  for (const auto* group : {&set.jobs, &set.dependants}) {
    const bool required = reschedule.all_or_nothing && group == &set.jobs;
    for (const StoredJob& stored : *group) {
      const JobId id = stored.id();
      // A dependency link made since the read means that `dependants` lacks a
      // job.
      if (!linked || linked->contains(id))
        return absl::AbortedError("a dependant has just finished");
      const absl::Status can_run = CheckCanRunAgain(stored, claims);
      if (absl::IsFailedPrecondition(can_run) && !required) continue;
      DROVER_RETURN_IF_ERROR(can_run);
      if (!jobs_.contains(id)) {
        DROVER_RETURN_IF_ERROR(admission_.CheckDistinctLimit(
            {&stored.job_class, 1}, !stored.unique_key.empty()));
        ++total;
      }
      chosen.push_back(&stored);
      set.lookup.outcomes[id] = {DependencyOutcome::Kind::kUnfinished};
    }
  }
  // A call that adds no job passes even if the table is over the limit.
  if (total > std::max(jobs_.size(), options_.max_unfinished_jobs)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the limit is ", options_.max_unfinished_jobs, " unfinished jobs"));
  }
  if (!reschedule.all_or_nothing) return chosen;
  for (const StoredJob& stored : set.jobs) {
    if (jobs_.contains(stored.id())) continue;
    const Dependencies::Summary summary = dependencies_.Summarize(
        stored.dependencies, set.lookup, /*has_run=*/stored.last.attempt() > 0);
    if (!summary.failed) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("job ", stored.last.job_id(),
                     " cannot run: ", summary.failure->message()));
  }
  return chosen;
}

absl::Status JobControl::CheckCanRunAgain(const StoredJob& stored,
                                          UniqueKeys::Claims& claims) const {
  const JobId id = stored.id();
  if (const Job* job = jobs_.Find(id)) {
    if (job->state != v1::Job::STUCK && !IsFinished(job->state)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "job ", id.value(), " is ", v1::Job::State_Name(job->state),
          "; only a finished or STUCK job can be rescheduled"));
    }
    if (job->state == v1::Job::STUCK || IsFinished(stored.last.state()))
      return absl::OkStatus();
  }
  // The job has finished, so a record that is unfinished or held is out of
  // date.
  if (!IsFinished(stored.last.state()) ||
      stored.last.hold() != record::Change::NOT_HELD) {
    return absl::AbortedError(
        absl::StrCat("job ", id.value(), " has just finished"));
  }
  if (stored.last.input_in_doubt()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "job ", id.value(),
        " cannot run again: its standard input came from the client that ran "
        "it, and cannot be replayed"));
  }
  if (stored.unique_key.empty()) return absl::OkStatus();
  const JobId holder = jobs_.unique_keys().Claim(stored.unique_key, id, claims);
  if (holder == id) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("job ", id.value(), " cannot run: job ", holder.value(),
                   " has its unique_key"));
}

void JobControl::RunAgain(const StoredJob& stored,
                          const OutcomeLookup& lookup) {
  const JobId id = stored.id();
  Job& job = jobs_.contains(id) ? jobs_.at(id) : jobs_.Load(stored);
  if (stored.job_class.confined) jobs_.Confine(job);
  // Delete the dependency links that the job left when it finished.
  if (job.awaits_dependencies) {
    for (const JobId dependency : stored.dependencies)
      step_.commit().dependency_links.push_back({dependency, id});
  }
  // A job that failed because of a dependency still waits out its delay.
  const bool keeps_time =
      job.awaits_dependencies && job.state == v1::Job::FAILED;
  const WallTime now = step_.now().wall;
  job.since = keeps_time ? std::max(job.since, now) : now;
  job.failures = 0;
  job.interruptions = 0;
  job.may_crash_worker = false;
  if (!job.held())
    return dependencies_.Accept(id, job, stored.dependencies, lookup);
  // The new run replaces an attempt that is still alive. The dependencies were
  // met for that attempt, and are not checked again.
  attempts_.Stop(id, job, record::Change::SUPERSEDE);
  jobs_.Record(id, job, v1::Job::ACCEPTED, Visibility::kEvent);
}

}  // namespace drover
