// Takes a JVM's stacks with the JDK's jcmd.
#pragma once

#include <sys/types.h>

#include <vector>

#include "server/process/diagnose/stack.h"
#include "server/process/stacks/memory_map.h"
#include "server/process/stacks/tool.h"

namespace drover::process {

// Returns no stacks if jcmd is not installed or fails, or if asking the JVM for
// them could harm it or write to its output.
ProcessStacks TakeJavaStacks(const ToolRunner& tools, pid_t pid,
                             const std::vector<Mapping>& mappings);

}  // namespace drover::process
