// Refusing a batch for its dependencies.
#pragma once

#include "absl/status/status.h"
#include "drover/v1/work_manager.pb.h"

namespace drover {

// Checks the limits, that each place is in the batch, and that there is no
// cycle. Whether an id names a job is not known here.
absl::Status ValidateDependencies(const v1::ScheduleRequest& request);

}  // namespace drover
