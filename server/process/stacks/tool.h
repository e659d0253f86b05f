// Runs the programs that take stacks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// Returns the path of a program in this process's PATH.
std::optional<std::string> FindTool(const std::string& name);

// Runs a program with an empty environment, and returns the first 4 MiB of its
// standard output, whatever its exit status. After 10 seconds it kills the
// program and returns "" at once, because one that hangs on a dead mount may
// not die. It also returns "" while 16 such programs are alive.
std::string RunTool(const std::shared_ptr<Launcher>& launcher,
                    std::vector<std::string> argv, Descriptor input = {});

}  // namespace drover::process
