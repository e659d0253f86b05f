// The SQLite store's tables, and bringing an older file up to date.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "server/store/sqlite_connection.h"

namespace drover {

// The script at index N takes schema version N to N + 1; an empty file has
// version 0. A script that has been released is never edited: add another.
std::span<const char* const> SqliteMigrations();

// Runs the scripts that the file lacks, all or nothing. Refuses, untouched, a
// file that is not Drover's or is newer than the last script.
absl::Status Migrate(SqliteConnection& connection,
                     std::span<const char* const> migrations);

}  // namespace drover
