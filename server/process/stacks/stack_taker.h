// Takes the stacks of a running process without stopping it: Python's by
// py-spy, Java's by jcmd, and native ones by libdw.
#pragma once

#include <memory>

#include "server/process/diagnose/stack.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// Returns a taker for one diagnosis, or an empty one if `launcher` is null. The
// tools run as commands of that launcher, with the job's rights, and one
// that crashes or hangs costs only its stacks. py-spy and jcmd are looked for
// in this process's PATH.
StackTaker NewStackTaker(std::shared_ptr<Launcher> launcher,
                         std::shared_ptr<const Rights> job_rights = nullptr);

}  // namespace drover::process
