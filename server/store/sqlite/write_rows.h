// The SQL that writes rows to the SQLite store. The caller provides the
// transaction.
#pragma once

#include "server/store/sqlite/snapshot.h"

namespace drover {

// Replaces the head. Returns ABORTED unless the stored epoch is `current`.
absl::Status WriteHead(SqliteConnection& db, const SqliteHead& head,
                       Epoch current);

// Writes all of `rows`, and records `commits` in their head. Returns ABORTED if
// their epoch has ended.
absl::Status WriteRows(SqliteConnection& db, const Rows& rows, int64_t commits);

}  // namespace drover
