// The command line of `drover`: its subcommands, their options and their help.
#pragma once

#include <string>
#include <vector>

namespace drover::cli {

// Parses the arguments that follow the program's name, runs the subcommand that
// they choose, and returns the exit status.
int RunCommandLine(std::vector<std::string> arguments);

}  // namespace drover::cli
