#include "server/scheduler/dependencies.h"

#include <algorithm>

#include "server/model/spec.h"

namespace drover {

void Dependencies::Restore(const StoredJob& stored) {
  const JobId id = stored.id();
  // A waiting job's dependencies are either restored too or COMPLETED, or it
  // would have failed with them. So each restored one counts as unfinished.
  Reopen(id);
  if (!stored.last.blocked()) return;
  const auto unfinished = std::ranges::count_if(
      stored.dependencies,
      [this](JobId other) { return jobs_.contains(other); });
  AddWaiter(id, {stored.dependencies, static_cast<int32_t>(unfinished)});
}

absl::Status Dependencies::Refresh(OutcomeLookup& lookup) const {
  if (lookup.outcomes.empty()) return absl::OkStatus();
  bool current = recent_.CatchUp(lookup);
  for (auto& [id, outcome] : lookup.outcomes) {
    if (jobs_.IsUnfinished(id)) {
      outcome = {DependencyOutcome::Kind::kUnfinished};
    } else if (outcome.kind == DependencyOutcome::Kind::kUnfinished) {
      // The job has finished since the read, and its outcome is not remembered.
      current = false;
    }
  }
  return current ? absl::OkStatus()
                 : absl::AbortedError("too much has changed meanwhile");
}

Dependencies::Summary Dependencies::Summarize(
    std::span<const JobId> dependencies, const OutcomeLookup& lookup,
    bool has_run) const {
  Summary summary;
  for (const JobId id : dependencies) {
    DependencyOutcome outcome{DependencyOutcome::Kind::kUnfinished};
    if (const auto known = lookup.outcomes.find(id);
        known != lookup.outcomes.end()) {
      outcome = known->second;
    } else if (jobs_.contains(id) && !jobs_.IsUnfinished(id)) {
      // The job named a duplicate, so it depends on the holder of that unique
      // key. The holder was cancelled, but keeps the key until its process
      // dies.
      outcome = CancelledOutcome(id);
    }
    if (outcome.kind == DependencyOutcome::Kind::kMissing && !has_run)
      outcome = RemovedOutcome(id);
    if (outcome.kind == DependencyOutcome::Kind::kUnfinished)
      ++summary.unfinished;
    // The last failed dependency is blamed, so that rescheduling them one by
    // one in order reschedules this job only once.
    if (outcome.kind == DependencyOutcome::Kind::kUnsuccessful) {
      summary.failed = id;
      summary.failure = std::move(outcome.failure);
    }
  }
  return summary;
}

void Dependencies::Accept(JobId id, Job& job, std::vector<JobId> dependencies,
                          const OutcomeLookup& lookup) {
  const Summary summary =
      Summarize(dependencies, lookup, /*has_run=*/job.attempt > 0);
  job.awaits_dependencies = summary.unfinished > 0 || summary.failed;
  if (job.awaits_dependencies)
    AddWaiter(id, {std::move(dependencies), summary.unfinished});
  jobs_.Record(id, job, v1::Job::ACCEPTED, Visibility::kEvent);
  if (summary.failed) FinishWaiter(id, summary.failed, summary.failure.get());
}

void Dependencies::Reopen(JobId dependency) {
  for (const JobId id : DependantsOf(dependency)) ++waiters_.at(id).unfinished;
}

// Failing a dependant appends a change, which this loop reaches in turn. So a
// long chain of jobs needs no recursion.
void Dependencies::Propagate() {
  const std::vector<record::Change>& changes = step_.commit().changes;
  while (propagated_ < changes.size()) {
    const record::Change& change = changes[propagated_++];
    if (change.hidden() || !IsFinished(change.state())) continue;
    const JobId id(change.job_id());
    const DependencyOutcome outcome = OutcomeOf(change);
    recent_.NoteOutcome(ChangeId(change.id()), id, outcome);
    for (const JobId dependant : DependantsOf(id)) {
      if (outcome.kind == DependencyOutcome::Kind::kUnsuccessful) {
        FinishWaiter(dependant, id, outcome.failure.get());
      } else if (--waiters_.at(dependant).unfinished <= 0) {
        RemoveWaiter(dependant);
        Job& job = jobs_.at(dependant);
        job.awaits_dependencies = false;
        job.since = std::max(job.since, step_.now().wall);
        jobs_.Record(dependant, job, v1::Job::ACCEPTED, Visibility::kHidden);
      }
    }
  }
}

std::pair<JobId, int32_t> Dependencies::Awaited(JobId id) const {
  const Waiter& waiter = waiters_.at(id);
  const auto first = std::ranges::find_if(
      waiter.dependencies,
      [this](JobId other) { return jobs_.IsUnfinished(other); });
  return {*first, waiter.unfinished};
}

std::span<const JobId> Dependencies::Of(JobId id) const {
  const auto waiter = waiters_.find(id);
  if (waiter == waiters_.end()) return {};
  return waiter->second.dependencies;
}

bool Dependencies::HasDependants(JobId dependency) const {
  const auto edge = edges_.lower_bound({dependency, JobId()});
  return edge != edges_.end() && edge->first == dependency;
}

void Dependencies::AddWaiter(JobId id, Waiter waiter) {
  for (const JobId dependency : waiter.dependencies)
    edges_.emplace(dependency, id);
  waiters_[id] = std::move(waiter);
}

std::vector<JobId> Dependencies::RemoveWaiter(JobId id) {
  std::vector<JobId> dependencies =
      std::move(waiters_.extract(id).mapped().dependencies);
  for (const JobId dependency : dependencies) edges_.erase({dependency, id});
  return dependencies;
}

void Dependencies::FinishWaiter(JobId id, JobId failed,
                                const v1::Failure* failure) {
  record::Change& change =
      jobs_.Record(id, jobs_.at(id),
                   failure != nullptr ? v1::Job::FAILED : v1::Job::CANCELLED,
                   Visibility::kEvent);
  if (failure != nullptr)
    *change.mutable_result()->mutable_failure() = *failure;
  for (const JobId dependency : RemoveWaiter(id)) {
    step_.commit().dependency_links.push_back(
        {dependency, id, step_.last_change(), dependency == failed});
    recent_.NoteLink(step_.last_change(), dependency);
  }
}

std::vector<JobId> Dependencies::DependantsOf(JobId dependency) const {
  std::vector<JobId> dependants;
  for (auto edge = edges_.lower_bound({dependency, JobId()});
       edge != edges_.end() && edge->first == dependency; ++edge) {
    dependants.push_back(edge->second);
  }
  return dependants;
}

}  // namespace drover
