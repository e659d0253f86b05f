// Reading what the scheduler has forgotten of finished jobs, for a call that
// needs it.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/model/commit.h"
#include "server/store/job_reader.h"

namespace drover {

// For both, `jobs` must be sorted and distinct.
absl::StatusOr<OutcomeLookup> LookUp(JobReader& reader,
                                     std::span<const JobId> jobs);
// NOT_FOUND if one is unknown.
absl::StatusOr<RescheduleSet> PlanReschedule(JobReader& reader,
                                             std::span<const JobId> jobs);

}  // namespace drover
