// The embedded store: one SQLite file in WAL mode, synced at every write.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/store.h"

namespace drover {

// Creates or migrates the file. It refuses one that is on a network file
// system, emptied, foreign, newer or short of commits, leaving it and its log
// as they are. Only before a migration or after a restore does it read every
// row; other damage is found by reads, by backups and by Maintain. `keys` are
// for a migration that finds environments in the clear.
//
// A backup, or any store without its commit mark, is taken as restored: it
// skips job ids, voids cursors, and pauses the queues in which at_most_once
// jobs wait.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file, const Keyring& keys);

}  // namespace drover
