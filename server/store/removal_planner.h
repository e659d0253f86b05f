// Chooses the jobs, events and worker records that retention removes next.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/model/catalog.h"
#include "server/model/commit.h"
#include "server/store/job_reader.h"

namespace drover {

// Plans the rounds of retention. Each round moves the horizon along the event
// log from its old end, and removes the jobs whose last event the horizon has
// passed. So the cost of a round depends only on what it removes.
class RemovalPlanner {
 public:
  // Erases from `jobs` those that the scheduler or a client still needs.
  using DropNeededJobs = absl::FunctionRef<void(std::vector<JobId>& jobs)>;

  // Plans one round of bounded size, or returns nothing if there is nothing to
  // remove. `drop_needed` only saves work: the plan may still name jobs that
  // are needed, and the caller must check for those.
  absl::StatusOr<std::optional<Removal>> Plan(JobReader& reader,
                                              const RetentionRules& rules,
                                              WallTime now,
                                              DropNeededJobs drop_needed,
                                              const DiskSpace& space = {});

 private:
  // Examines the next few worker records, and adds to `removal` the workers
  // that left before the oldest event that is kept.
  absl::Status FindGoneWorkers(JobReader& reader, Removal& removal);

  // The positions at which the next round continues in the list of retained
  // jobs and in the worker records.
  JobId next_retained_;
  std::string next_worker_;
  // The highest worker id seen. That worker's record is never removed, so that
  // no id is given out twice.
  WorkerId newest_worker_;
};

}  // namespace drover
