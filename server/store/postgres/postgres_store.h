// A store in a PostgreSQL database, which the replicas of one master share.
#pragma once

#include <memory>

#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"
#include "server/store/postgres/election.h"
#include "server/store/store.h"

namespace drover::postgres {

// Creates or migrates the tables. Several replicas may call it at once. `keys`
// are used by the migration that encrypts environments.
absl::Status Prepare(const Target& target, const Keyring& keys);

// Makes the store for the term as leader that `election` has just won. When the
// term ends, every call fails, including those that are waiting. `election`
// must outlive the store.
std::unique_ptr<Store> MakeStore(Target target, const Election& election);

}  // namespace drover::postgres
