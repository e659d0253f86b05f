// The embedded store: one SQLite file in WAL mode, synced at every write.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/store.h"

namespace drover {

// Creates or migrates the file, which must be on a local file system. It
// reads all of the file first, and refuses one that is foreign, newer or
// damaged, leaving it and its log as they are. `keys` are for a migration that
// finds environments in the clear.
//
// A backup, or any store without its commit mark, is taken as restored: it
// skips job ids, voids cursors, and pauses the queues in which at_most_once
// jobs wait.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file, const Keyring& keys);

}  // namespace drover
