// Defines the SQLite store's tables, checks them, and migrates older files.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// Returns the migration scripts. The schema version counts the scripts that a
// file has had. Never edit a script that has been released: add another.
std::span<const char* const> SqliteMigrations();

// Returns the file's schema version, or an error if the file is not Drover's or
// is newer than the last script.
absl::StatusOr<size_t> SchemaVersion(SqliteConnection& connection,
                                     std::span<const char* const> migrations);

// Returns DATA_LOSS unless the file's tables and indexes are defined exactly as
// these scripts define them.
absl::Status CheckDefinitions(SqliteConnection& connection,
                              std::span<const char* const> migrations);

// Does the same as CheckDefinitions, and then reads the whole file to check
// every page, index and row.
absl::Status CheckIntact(SqliteConnection& connection,
                         std::span<const char* const> migrations);

// Runs the scripts that the file has not had yet, in one transaction. A file
// that SchemaVersion refuses is left untouched.
absl::Status Migrate(SqliteConnection& connection,
                     std::span<const char* const> migrations);

}  // namespace drover
