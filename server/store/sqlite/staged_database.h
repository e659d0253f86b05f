// Builds a new SQLite database under a temporary name, and gives it the store's
// name only when it is complete.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/functional/function_ref.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// Creates an empty file named `target` plus `suffix`, replacing any that a
// crash has left, and calls `fill` with its path. It then syncs the file and
// renames it over `target`, whose owner and mode it takes. After an error, the
// file is removed. `target` must not be a symbolic link. The caller must sync
// the folder to make the rename durable.
absl::Status StageAndInstall(
    const std::filesystem::path& target, const char* suffix,
    absl::FunctionRef<absl::Status(const std::string& staged)> fill);

// Opens a connection with no journal and no syncs, for `fill` to use and close.
absl::StatusOr<std::unique_ptr<SqliteConnection>> ConnectToStaged(
    const std::string& staged);

}  // namespace drover
