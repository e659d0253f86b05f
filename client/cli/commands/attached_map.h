// The default mode of `drover map`, which submits the jobs, prints their
// output, and waits until they have finished.
#pragma once

#include "client/cli/commands/submit_context.h"
#include "client/cli/input/map_jobs.h"

namespace drover::cli {

// Runs a job for each item, and returns the exit status of `drover map`.
absl::StatusOr<int> MapAttached(const Invocation& invocation,
                                const SubmitContext& context, MapJobs& jobs,
                                Console& console);

}  // namespace drover::cli
