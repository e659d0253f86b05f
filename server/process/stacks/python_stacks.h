// Takes a Python process's stacks with py-spy, which only reads its memory.
#pragma once

#include <sys/types.h>

#include "server/process/diagnose/stack.h"
#include "server/process/stacks/tool.h"

namespace drover::process {

// Returns no stacks if py-spy is not installed or fails.
ProcessStacks TakePythonStacks(const ToolRunner& tools, pid_t pid);

}  // namespace drover::process
