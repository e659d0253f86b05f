// Choosing what is old enough to be removed.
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

// Works through the event log from its old end, so its cost is that of what it
// removes. A job goes with the event by which it last finished.
class Sweeper {
 public:
  // Erases the jobs that the scheduler needs.
  using DropNeededJobs = absl::FunctionRef<void(std::vector<JobId>& jobs)>;

  // A bounded round, or none if there is nothing to do. It may name jobs that
  // the scheduler needs: `drop_needed` only saves work.
  absl::StatusOr<std::optional<Removal>> Plan(JobReader& reader,
                                              const RetentionRules& rules,
                                              WallTime now,
                                              DropNeededJobs drop_needed,
                                              const DiskSpace& space = {});

 private:
  // Looks at the next few records of workers.
  absl::Status FindGoneWorkers(JobReader& reader, Removal& removal);

  // Where the list of spared jobs is looked at next.
  JobId next_retained_;
  std::string next_worker_;
  // The highest seen. Its record stays, so that no id is used twice.
  WorkerId newest_worker_;
};

}  // namespace drover
