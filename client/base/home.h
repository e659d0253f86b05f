// Finds users' home folders, and expands the ~ that stands for one in a path.
#pragma once

#include <filesystem>

namespace drover {

// Returns $HOME. If that is empty, returns the home folder of the user's
// account, or "/" if there is no such account.
std::filesystem::path HomeFolder();

// Replaces a leading ~ or ~USER as a shell does. A path that names no known
// user stays as it is.
std::filesystem::path ExpandHome(const std::filesystem::path& path);

}  // namespace drover
