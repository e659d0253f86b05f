// The default store: one SQLite file with a write-ahead log (WAL), synced at
// every write.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/model/keyring.h"
#include "server/store/store.h"

namespace drover {

// Opens the store, and creates or migrates the file if need be. `keys` are used
// by the migration that encrypts environments.
//
// It refuses a file that is on a network file system, has been emptied, is not
// Drover's, has a newer schema or has lost commits. A refused file and its WAL
// are left untouched. Every row is checked only before a migration and after a
// restore. Other damage is found by reads, by backups and by Maintain.
//
// A backup, or any store without its mark (see commit_mark.h), is treated as
// restored. The store then skips job ids, invalidates cursors, and pauses the
// queues in which at_most_once jobs are waiting.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file, const Keyring& keys);

}  // namespace drover
