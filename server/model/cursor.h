// A place in the event log, as a watcher is given it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/model/commit.h"

namespace drover {

// The store's id is in a cursor so that one from another store, such as a
// memory store's before a restart, is not taken for a place in this one.
std::string FormatCursor(const StoreHead& head, ChangeId change);

// INVALID_ARGUMENT if it is no cursor, and OUT_OF_RANGE if it is no place from
// which this store can go on.
absl::StatusOr<ChangeId> ParseCursor(const StoreHead& head,
                                     const std::string& cursor);

absl::Status CursorExpired();

}  // namespace drover
