// Copies a SQLite store into a PostgreSQL database.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

// Copies the whole store in one transaction, so job ids and cursors stay valid,
// and returns the number of rows. Nobody may write the SQLite store meanwhile.
// Returns FAILED_PRECONDITION if the database has ever had jobs, or has a
// leader.
//
// Environments stay encrypted with the keys that they have. `keys` are used
// only if the store must be migrated first.
absl::StatusOr<int64_t> CopyFromSqlite(const std::filesystem::path& file,
                                       const Target& target,
                                       const Keyring& keys);

}  // namespace drover::postgres
