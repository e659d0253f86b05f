#pragma once

#include "drover/handler.h"

namespace drover::worker {

// `noop`, `echo` and `sleep`, as job.proto describes them.
Handlers BuiltinHandlers();

}  // namespace drover::worker
