// The results of commands that could not be started.
#pragma once

#include <string>
#include <string_view>

#include "server/process/command.h"
#include "server/process/launch/spawn_request.h"

namespace drover::process {

// Each returns a kSpawnError result that reads "cannot run PROGRAM: CAUSE".
CommandResult SpawnError(const Command& command, std::string_view cause);
CommandResult SpawnError(const Command& command, const SpawnFailure& failure);
// `error` is an errno.
CommandResult SystemError(const Command& command, int error);

// Cuts a long name, so that an error message stays small.
std::string Shortened(const std::string& name);

}  // namespace drover::process
