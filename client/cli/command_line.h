// x
#pragma once

#include <string>
#include <vector>

namespace drover::cli {

int RunCommandLine(std::vector<std::string> arguments);

}  // namespace drover::cli
