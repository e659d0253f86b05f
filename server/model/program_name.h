// Names the program that a command runs, which is part of its job's kind.
#pragma once

#include <string>

#include "drover/v1/job.pb.h"

namespace drover {

// The base name of the program that the command runs, as printable text. It
// looks past wrappers such as `timeout`, and in a shell script it takes the
// first real command. The command must have a program.
std::string ProgramOf(const v1::Command& command);

}  // namespace drover
