// The start-up of the SQLite store: checks that the file is safe to use,
// creates or migrates it, and detects a restore from a backup.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/sqlite/commit_mark.h"
#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

struct OpenedSqlite {
  // The connection is in WAL mode, and the database has the newest schema.
  std::unique_ptr<SqliteConnection> writer;
  CommitMarkFile mark_file;
};

// Opens the file by the rules that OpenSqliteStore describes. `store` must be a
// store over the same file, and is used only to read jobs after a restore.
absl::StatusOr<OpenedSqlite> OpenForWriting(const std::filesystem::path& file,
                                            const Keyring& keys, Store& store);

}  // namespace drover
