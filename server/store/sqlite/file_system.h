// File system helpers for the SQLite store and the other files in the data
// folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace drover {

// Returns the type of the file system, such as "nfs4", if `path` is on a
// network file system. Those do not reliably provide the shared memory, locks
// and syncs that SQLite's write-ahead log needs, and SQLite does not notice.
std::optional<std::string> NetworkFileSystemOf(
    const std::filesystem::path& path);

// Follows symbolic links to the absolute path at which the file is, or would be
// created. SQLite keeps its write-ahead log beside that path.
std::filesystem::path FollowLinks(const std::filesystem::path& file);

// Makes the creation, renaming and removal of files in a folder durable.
absl::Status SyncFolder(const std::filesystem::path& folder);

// Returns the error "cannot <verb> <file>", with the reason from errno.
absl::Status FileError(const char* verb, const std::filesystem::path& file);

}  // namespace drover
