// Refusing a batch for its dependencies. Whether an id names a job is not known
// here.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "drover/v1/job.pb.h"
#include "server/model/submission.h"

namespace drover {

// Checks the limits, and that each place is among the batch's `jobs`. `total`
// counts the dependencies of the batch so far.
absl::Status ValidateDependencies(int place, int jobs, const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults, int64_t& total);

absl::Status RefuseCycles(const Submission& submission);

}  // namespace drover
