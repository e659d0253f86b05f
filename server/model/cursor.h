// A cursor is the text by which a client resumes a Watch: a position in the
// event log.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/model/commit.h"

namespace drover {

// Returns the cursor for the position after `change`. It contains the store's
// id, so that a cursor from another store is recognized, such as one from a
// memory store before a restart.
std::string FormatCursor(const StoreHead& head, ChangeId change);

// Returns INVALID_ARGUMENT if the text is not a cursor, and OUT_OF_RANGE if it
// is from another store or retention has removed the events that follow it.
absl::StatusOr<ChangeId> ParseCursor(const StoreHead& head,
                                     const std::string& cursor);

// The error for a watch that retention has overtaken.
absl::Status CursorExpired();

}  // namespace drover
