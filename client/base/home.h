// Home folders, and the ~ that stands for one in a path.
#pragma once

#include <filesystem>

namespace drover {

// $HOME, else the folder in the user's account, else the root.
std::filesystem::path HomeFolder();

// Replaces a leading ~ or ~USER as a shell does. A path that names no known
// user stays as it is.
std::filesystem::path ExpandHome(const std::filesystem::path& path);

}  // namespace drover
