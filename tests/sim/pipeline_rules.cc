#include "tests/sim/pipeline_rules.h"

#include <algorithm>

#include "server/model/spec.h"
#include "server/store/job_reader.h"

namespace drover::sim {

void PipelineRules::Accept(const AcceptedBatch& batch) {
  for (int64_t i = 0; i < std::ssize(batch.submission->jobs); ++i) jobs_.Add();
  for (const Submission::Relations& relations : batch.submission->relations) {
    Job& job = jobs_.at(batch.first + relations.index);
    job.key = relations.unique_key;
    job.dependencies.insert(relations.dependency_ids.begin(),
                            relations.dependency_ids.end());
    for (const int32_t place : relations.dependency_indexes)
      job.dependencies.insert(batch.first + place);
  }
}

void PipelineRules::Follow(const record::Change& change, Coverage& coverage) {
  const JobId id(change.job_id());
  Job& job = jobs_.at(id);
  Require(!job.removed, "job ", id, " changes after its removal");
  const bool was_open = job.open;
  if (!job.key.empty() && !was_open) {
    Require(holders_.emplace(job.key, id).second, "job ", id,
            " shares its key");
  }
  if (!job.key.empty() && !IsOpen(change)) holders_.erase(job.key);

  if (!change.blocked() && (!was_open || job.blocked)) {
    // For a job that has already run, a removed dependency counts as completed.
    const auto is_met = [&](JobId other) {
      const Job& dependency = jobs_.at(other);
      return dependency.removed ? change.attempt() > 0
                                : dependency.state == v1::Job::COMPLETED;
    };
    Require(std::ranges::all_of(job.dependencies, is_met), "job ", id,
            " is let go before its dependencies have completed");
    if (was_open) ++coverage["dependencies met"];
  }
  Require(!change.blocked() || change.hold() == record::Change::NOT_HELD,
          "job ", id, " is sent while it is blocked");
  if (change.blocked() && change.state() == v1::Job::FAILED) {
    const v1::Failure& failure = change.result().failure();
    Require(failure.reason() == v1::Failure::DEPENDENCY_FAILED &&
                jobs_.contains(JobId(failure.cause_job_id())),
            "job ", id, " fails without a cause");
    const auto is_lost = [&](JobId other) {
      const Job& dependency = jobs_.at(other);
      return dependency.removed || dependency.state == v1::Job::FAILED ||
             dependency.state == v1::Job::CANCELLED;
    };
    Require(std::ranges::any_of(job.dependencies, is_lost), "job ", id,
            " fails though no dependency has");
    ++coverage["DEPENDENCY_FAILED"];
  }
  if (job.blocked && job.state == v1::Job::FAILED)
    ++coverage["revived dependant"];

  job.state = change.state();
  job.open = IsOpen(change);
  job.blocked = change.blocked();
  if (!change.hidden() && IsFinished(change.state()))
    job.finished = ChangeId(change.id());
  blocked_.erase(id);
  if (change.blocked()) blocked_.insert(id);
}

void PipelineRules::Finish(const Step& step, Coverage& coverage) {
  for (const SavedStateWrite& saved_state : step.commit.saved_states)
    saved_states_[saved_state.key] = saved_state.jobs;
  for (const Removal& removal : step.commit.removals) Remove(removal, coverage);
}

void PipelineRules::CheckBlocked() const {
  for (const JobId id : blocked_) CheckBlocked(id, jobs_.at(id));
}

void PipelineRules::Remove(const Removal& removal, Coverage& coverage) {
  for (const JobId id : removal.jobs) {
    Job& job = jobs_.at(id);
    Require(!job.open && job.finished <= removal.horizon, "job ", id,
            " is removed too soon");
    Require(!IsWaitedFor(id, removal.horizon), "the removal of job ", id,
            " strands a dependant");
    for (const auto& [key, jobs] : saved_states_)
      Require(std::ranges::count(jobs, id) == 0, "job ", id,
              " is removed from under a memo");
    job.removed = true;
    blocked_.erase(id);
    ++coverage["removed"];
  }
  coverage["spared"] += std::ssize(removal.retained);
}

bool PipelineRules::IsWaitedFor(JobId id, ChangeId horizon) const {
  return std::ranges::any_of(blocked_, [&](JobId other) {
    const Job& job = jobs_.at(other);
    return job.dependencies.contains(id) &&
           (job.open || job.finished > horizon);
  });
}

void PipelineRules::CheckBlocked(JobId id, const Job& job) const {
  bool lost = false;
  bool unfinished = false;
  bool removed = false;
  for (const JobId other : job.dependencies) {
    const Job& dependency = jobs_.at(other);
    if (dependency.removed) {
      removed = true;
    } else if (!IsFinished(dependency.state)) {
      unfinished = true;
    } else if (dependency.state != v1::Job::COMPLETED) {
      lost = true;
    }
  }
  if (job.state == v1::Job::ACCEPTED) {
    Require(!lost && unfinished, "job ", id,
            " waits for nothing that can complete");
  } else if (job.state == v1::Job::FAILED && job.key.empty()) {
    // A dependant stays FAILED if another job has taken its unique key.
    Require(lost || removed, "job ", id, " is not revived with its dependency");
  }
}

}  // namespace drover::sim
