// Makes a JVM listen for jcmd.
//
// A JVM starts to listen when it gets SIGQUIT and finds a certain file. jcmd
// can do that itself, but it puts the file in the job's folder, and sends the
// signal even where that kills the JVM or makes it print its threads into the
// job's output. It does none of this to a JVM that is already listening.
#pragma once

#include <sys/types.h>

#include <vector>

#include "server/process/stacks/memory_map.h"

namespace drover::process {

// Returns whether the JVM is now listening. It waits up to 5 seconds. A JVM
// that does not belong to `user` is left alone.
bool StartAttachListener(pid_t pid, uid_t user,
                         const std::vector<Mapping>& mappings);

}  // namespace drover::process
