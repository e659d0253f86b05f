// Reads the finished jobs that a Schedule or Reschedule call needs. The
// scheduler forgets a job when it finishes, so these calls consult the store
// first.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/model/commit.h"
#include "server/store/job_reader.h"

namespace drover {

// Reads the outcomes of jobs that others depend on. `jobs` must be sorted and
// distinct.
absl::StatusOr<OutcomeLookup> LookUpOutcomes(JobReader& reader,
                                             std::span<const JobId> jobs);
// Reads the given jobs, the dependants that failed because of them, and the
// outcomes of the dependencies of both. `jobs` must be sorted and distinct.
// Returns NOT_FOUND if any of them is unknown.
absl::StatusOr<RescheduleSet> LookUpRescheduleSet(JobReader& reader,
                                                  std::span<const JobId> jobs);

}  // namespace drover
