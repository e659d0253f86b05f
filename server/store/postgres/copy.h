// From a SQLite store to a PostgreSQL one.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

// Copies all of a store that nobody is writing, in one transaction, so ids and
// cursors stay good. FAILED_PRECONDITION if the database has had jobs, or has a
// leader. Gives the number of rows. Environments stay under the keys that they
// have; `keys` are for a store that must be migrated first.
absl::StatusOr<int64_t> CopyFromSqlite(const std::filesystem::path& file,
                                       const Target& target,
                                       const Keyring& keys);

}  // namespace drover::postgres
