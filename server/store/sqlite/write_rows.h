// The SQL that writes rows to the SQLite store. The caller provides the
// transaction.
#pragma once

#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/snapshot.h"
#include "server/store/store.h"

namespace drover {

// Replaces the head. Returns ABORTED unless the stored epoch is `current`.
absl::Status WriteHead(SqliteConnection& db, const SqliteHead& head,
                       Epoch current);

// Writes everything in `rows` except the head.
absl::Status WriteRows(SqliteConnection& db, const Rows& rows);

}  // namespace drover
