// The start-up of the SQLite store: checks that the file is safe to use,
// creates or migrates it, and detects a restore from a backup.
#pragma once

#include <filesystem>
#include <memory>

#include "server/model/keyring.h"
#include "server/store/sqlite/commit_mark.h"
#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

// Opens the file by the rules that OpenSqliteStore describes, and also opens
// `mark_file`. The connection is in WAL mode, and has the newest schema.
// `store` must be a store over the same file. It is read only after a restore.
absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenForWriting(
    const std::filesystem::path& file, const Keyring& keys, Store& store,
    CommitMarkFile& mark_file);

}  // namespace drover
