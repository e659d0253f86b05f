// The SQLite store's tables: checking them, and bringing an older file up to
// date.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/store/sqlite/connection.h"

namespace drover {

// The script at index N takes schema version N to N + 1; an empty file has
// version 0. A script that has been released is never edited: add another.
std::span<const char* const> SqliteMigrations();

// Refuses a file that is not Drover's or is newer than the last script.
absl::StatusOr<size_t> SchemaVersion(SqliteConnection& connection,
                                     std::span<const char* const> migrations);

// DATA_LOSS unless the file's tables are defined as these scripts make them.
absl::Status CheckDefinitions(SqliteConnection& connection,
                              std::span<const char* const> migrations);

// The same, and reads all of the file to see that every page, index and row is
// sound.
absl::Status CheckIntact(SqliteConnection& connection,
                         std::span<const char* const> migrations);

// Runs the scripts that the file lacks, all or nothing. Refuses, untouched,
// what SchemaVersion does.
absl::Status Migrate(SqliteConnection& connection,
                     std::span<const char* const> migrations);

}  // namespace drover
