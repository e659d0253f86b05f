// Takes a Python process's stacks with py-spy, which only reads its memory.
#pragma once

#include <sys/types.h>

#include <memory>

#include "server/process/diagnose/stack.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// Returns no stacks if py-spy is not installed or fails.
ProcessStacks TakePythonStacks(const std::shared_ptr<Launcher>& launcher,
                               pid_t pid);

}  // namespace drover::process
