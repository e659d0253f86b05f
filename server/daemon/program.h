// The life of the droverd process: parses the command line, starts a Daemon,
// handles signals and exits.
#pragma once

#include "drover/handler.h"

namespace drover {

// Runs droverd with `handlers` as extra tasks, and returns the exit status.
// SIGHUP reloads the configuration. SIGTERM or SIGINT drains and exits, and a
// second one cuts the drain short. SIGUSR2 restarts in place. Call this before
// starting any thread.
int RunProgram(int argc, char** argv, Handlers handlers);

}  // namespace drover
