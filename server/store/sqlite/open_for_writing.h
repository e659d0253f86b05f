// Deciding whether a SQLite file may be used, and making it ready.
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
  // In WAL mode, with the newest schema.
  std::unique_ptr<SqliteConnection> writer;
  CommitMarkFile mark_file;
};

// As OpenSqliteStore describes. `store` is of that file, and is only read.
absl::StatusOr<OpenedSqlite> OpenForWriting(const std::filesystem::path& file,
                                            const Keyring& keys, Store& store);

}  // namespace drover
