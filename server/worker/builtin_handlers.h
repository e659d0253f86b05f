#pragma once

#include <map>
#include <string>

#include "drover/handler.h"

namespace drover::worker {

// `noop`, `echo` and `sleep`, as job.proto describes them.
std::map<std::string, Handler> BuiltinHandlers();

}  // namespace drover::worker
