// A store in PostgreSQL, which the replicas of one master share.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/postgres/connection.h"
#include "server/store/postgres/election.h"
#include "server/store/store.h"

namespace drover::postgres {

// Makes or migrates the tables. Replicas may do so together. `keys` are for a
// migration that finds environments in the clear.
absl::Status Prepare(const Target& target, const Keyring& keys);

// For one term, which must have begun. When the term ends, every call fails,
// also those that are waiting. `election` must outlive the store.
std::unique_ptr<Store> MakeStore(Target target, const Election& election);

}  // namespace drover::postgres
