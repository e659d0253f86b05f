// Validates the dependencies in a Schedule request. Whether a job id exists is
// checked later, by the scheduler.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "drover/v1/job.pb.h"
#include "server/model/submission.h"

namespace drover {

// Checks the job at this index of a batch: the limits on
// dependencies, and that each `depends_on_index` lies within the batch. Adds
// the job's dependencies to `total`, which counts those of the whole batch.
absl::Status ValidateDependencies(int index, int batch_size,
                                  const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults, int64_t& total);

// Returns INVALID_ARGUMENT, showing the cycle, if jobs of the batch depend on
// each other in a cycle.
absl::Status RefuseCycles(const Submission& submission);

}  // namespace drover
