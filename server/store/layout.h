// From commits to rows.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/model/commit.h"
#include "server/store/store.h"

namespace drover {

// Lays out consecutive commits as one write, which follows `head`. Moves from
// their output. Reads the store only to remove jobs, and when a job's history
// has grown long enough to be trimmed.
absl::StatusOr<Rows> LayOut(std::span<Commit* const> commits,
                            const StoreHead& head, Store& store);

}  // namespace drover
