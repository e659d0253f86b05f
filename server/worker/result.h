// How an attempt's end is put into a v1::Result.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "drover/v1/job.pb.h"
#include "server/process/command.h"

namespace drover::worker {

// The master counts such an end as an interruption, not as the job's failure.
void SetLeaseLost(v1::Result& result);

void SetCommandResult(const process::CommandResult& command,
                      v1::Result& result);

// From what a handler returned.
void SetHandlerResult(absl::StatusOr<std::string> returned, v1::Result& result);

// What a thrown object says of itself.
std::string DescribeException(const std::exception_ptr& error);

}  // namespace drover::worker
