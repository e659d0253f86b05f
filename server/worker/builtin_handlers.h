// The handlers that every worker has.
#pragma once

#include "drover/handler.h"

namespace drover::worker {

// Returns `noop`, `echo` and `sleep`, which job.proto documents.
Handlers BuiltinHandlers();

}  // namespace drover::worker
