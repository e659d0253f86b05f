// Names the program that a command runs, which is part of its job's kind.
#pragma once

#include <string>

#include "drover/v1/job.pb.h"

namespace drover {

// The base name of the program that the command runs, as printable text. For a
// shell script it is that of the script's first real command. The command
// must have a program.
std::string ProgramOf(const v1::Command& command);

}  // namespace drover
