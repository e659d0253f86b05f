// Migrates a PostgreSQL store that holds jobs' environment variables
// unencrypted.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

// The schema version of a store that needs this migration.
inline constexpr int64_t kUnencryptedVersion = 1;

// Rewrites the rows that contain an environment, a few at a time, in the
// transaction that the connection has open.
absl::Status EncryptEnvironments(Connection& connection, const Keyring& keys);

}  // namespace drover::postgres
