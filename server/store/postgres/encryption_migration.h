// The migration of a PostgreSQL store that has jobs' environments in the clear.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"

namespace drover::postgres {

// The schema version of such a store.
inline constexpr int64_t kUnencryptedVersion = 1;

// Rewrites the rows that have an environment, a few at a time, within the
// transaction that the connection has open.
absl::Status EncryptEnvironments(Connection& connection, const Keyring& keys);

}  // namespace drover::postgres
