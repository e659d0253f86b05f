// Fills in a v1::Result from the way that a command or a handler ended.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "drover/v1/job.pb.h"
#include "server/process/command.h"

namespace drover::worker {

// Fails the attempt because the lease ran out. The master counts this as an
// interruption, not as a failure of the job.
void SetLeaseLost(v1::Result& result);

// MemoryWatch::End adds the peak memory.
void SetCommandResult(const process::CommandResult& command,
                      v1::Result& result);

void SetHandlerResult(absl::StatusOr<std::string> returned, v1::Result& result);

}  // namespace drover::worker
