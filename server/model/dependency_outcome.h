// What has become of a job, as far as those that depend on it care.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

struct DependencyOutcome {
  enum class Kind { kMissing, kUnfinished, kCompleted, kUnsuccessful };

  Kind kind = Kind::kMissing;
  // With kUnsuccessful: what its dependants fail with.
  std::shared_ptr<const v1::Failure> failure;
};

// From a job's last change. A FAILED one's details must have been loaded.
DependencyOutcome OutcomeOf(const record::Change& last);
DependencyOutcome CancelledOutcome(JobId job);
// For a dependant that cannot tell whether the job had completed.
DependencyOutcome RemovedOutcome(JobId job);

// What a store said of some jobs at one time.
struct OutcomeLookup {
  ChangeId as_of;
  absl::flat_hash_map<JobId, DependencyOutcome> outcomes;
};

}  // namespace drover
