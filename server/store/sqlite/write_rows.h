// Writing the SQLite store, within the caller's transaction.
#pragma once

#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/snapshot.h"
#include "server/store/store.h"

namespace drover {

// ABORTED unless the store's epoch is `current`.
absl::Status WriteHead(SqliteConnection& db, const SqliteHead& head,
                       Epoch current);

// All but their head.
absl::Status WriteRows(SqliteConnection& db, const Rows& rows);

}  // namespace drover
