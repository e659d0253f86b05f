// What the end of a job means for those that depend on it.

#include <algorithm>

#include "server/model/spec.h"
#include "server/scheduler/scheduler.h"

namespace drover {

bool Scheduler::IsUnfinished(JobId id) const {
  const auto found = jobs_.find(id);
  return found != jobs_.end() && !IsFinished(found->second.state);
}

absl::Status Scheduler::CatchUp(OutcomeLookup& lookup) const {
  if (lookup.outcomes.empty()) return absl::OkStatus();
  bool current = recent_outcomes_.CatchUp(lookup);
  for (auto& [id, outcome] : lookup.outcomes) {
    if (IsUnfinished(id)) {
      outcome = {DependencyOutcome::Kind::kUnfinished};
    } else if (outcome.kind == DependencyOutcome::Kind::kUnfinished) {
      current = false;
    }
  }
  return current ? absl::OkStatus()
                 : absl::AbortedError("too much has changed meanwhile");
}

Scheduler::Verdict Scheduler::Judge(std::span<const JobId> dependencies,
                                    const OutcomeLookup& lookup,
                                    bool has_run) const {
  Verdict verdict;
  for (const JobId id : dependencies) {
    DependencyOutcome outcome{DependencyOutcome::Kind::kUnfinished};
    if (const auto known = lookup.outcomes.find(id);
        known != lookup.outcomes.end()) {
      outcome = known->second;
    } else if (jobs_.contains(id) && !IsUnfinished(id)) {
      // The holder of a duplicate's key, whose process is still there.
      outcome = CancelledOutcome(id);
    }
    if (outcome.kind == DependencyOutcome::Kind::kMissing && !has_run)
      outcome = RemovedOutcome(id);
    if (outcome.kind == DependencyOutcome::Kind::kUnfinished)
      ++verdict.unfinished;
    // The last one, so that rescheduling them one by one in order revives the
    // job only once.
    if (outcome.kind == DependencyOutcome::Kind::kUnsuccessful) {
      verdict.blocker = id;
      verdict.failure = std::move(outcome.failure);
    }
  }
  return verdict;
}

void Scheduler::Admit(JobId id, Job& job, std::vector<JobId> dependencies,
                      const OutcomeLookup& lookup) {
  const Verdict verdict =
      Judge(dependencies, lookup, /*has_run=*/job.attempt > 0);
  job.blocked = verdict.unfinished > 0 || verdict.blocker;
  if (job.blocked)
    dependencies_.Add(id, {std::move(dependencies), verdict.unfinished});
  Record(id, job, v1::Job::ACCEPTED, /*is_event=*/true);
  if (verdict.blocker) Abandon(id, verdict.blocker, verdict.failure.get());
}

void Scheduler::Abandon(JobId id, JobId blocker, const v1::Failure* failure) {
  Change& change =
      Record(id, jobs_.at(id),
             failure != nullptr ? v1::Job::FAILED : v1::Job::CANCELLED,
             /*is_event=*/true);
  if (failure != nullptr)
    *change.mutable_result()->mutable_failure() = *failure;
  for (const JobId dependency : dependencies_.Remove(id)) {
    step_.commit.dependency_links.push_back(
        {dependency, id, last_change_, dependency == blocker});
    recent_outcomes_.NoteLink(last_change_, dependency);
  }
}

// The changes that this makes come to be followed up in turn, so a long chain
// needs no recursion.
void Scheduler::Propagate() {
  while (propagated_ < step_.commit.changes.size()) {
    const Change& change = step_.commit.changes[propagated_++];
    if (change.hidden() || !IsFinished(change.state())) continue;
    const JobId id(change.job_id());
    const DependencyOutcome outcome = OutcomeOf(change);
    recent_outcomes_.NoteOutcome(ChangeId(change.id()), id, outcome);
    if (outcome.kind == DependencyOutcome::Kind::kUnsuccessful) {
      for (const JobId dependant : dependencies_.DependantsOf(id))
        Abandon(dependant, id, outcome.failure.get());
      continue;
    }
    for (const JobId dependant : dependencies_.Complete(id)) {
      Job& job = jobs_.at(dependant);
      job.blocked = false;
      job.since = std::max(job.since, now_.wall);
      Record(dependant, job, v1::Job::ACCEPTED, /*is_event=*/false);
    }
  }
}

}  // namespace drover
