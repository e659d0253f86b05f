// Telling a network file system from a local one. SQLite's log needs shared
// memory, locks and syncs that the former do not reliably give, and SQLite
// itself does not notice.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace drover {

// Its type, such as "nfs4", if the file or folder is on one.
std::optional<std::string> NetworkFileSystemOf(
    const std::filesystem::path& path);

std::filesystem::path FollowLinks(const std::filesystem::path& file);

absl::Status SyncFolder(const std::filesystem::path& folder);

absl::Status FileError(const char* verb, const std::filesystem::path& file);

}  // namespace drover
