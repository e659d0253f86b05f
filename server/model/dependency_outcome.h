// How a job has ended, as far as it matters to the jobs that depend on it.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

struct DependencyOutcome {
  enum class Kind { kMissing, kUnfinished, kCompleted, kUnsuccessful };

  Kind kind = Kind::kMissing;
  // The failure that the dependants get. It is set only with kUnsuccessful.
  std::shared_ptr<const v1::Failure> failure;
};

// Returns the outcome of the job whose last change this is. If the job has
// FAILED, the change's details must have been loaded.
DependencyOutcome OutcomeOf(const record::Change& last);
DependencyOutcome CancelledOutcome(JobId job);
// Returns the outcome of a job that retention has removed. It counts as
// unsuccessful, as nothing says whether the job completed.
DependencyOutcome RemovedOutcome(JobId job);

// The outcomes of some jobs, as read from the store when its last change was
// `as_of`.
struct OutcomeLookup {
  ChangeId as_of;
  absl::flat_hash_map<JobId, DependencyOutcome> outcomes;
};

}  // namespace drover
