// Telling a network file system from a local one. SQLite's log needs shared
// memory, locks and syncs that the former do not reliably give, and SQLite
// itself does not notice.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace drover {

// Its type, such as "nfs4", if the file or folder is on one.
std::optional<std::string> NetworkFileSystemOf(
    const std::filesystem::path& path);

}  // namespace drover
