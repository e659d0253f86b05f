// Converts the scheduler's commits into the rows that a store writes.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "server/model/commit.h"
#include "server/store/store.h"

namespace drover {

// Converts consecutive commits into a single write, which must be the next one
// after `head`. It moves the output chunks out of the commits, and points at
// their specs, so the commits must outlive the rows. It reads `store` only to
// remove jobs, and to trim a job's history that has grown long.
absl::StatusOr<Rows> CommitsToRows(std::span<Commit* const> commits,
                                   const StoreHead& head, Store& store);

}  // namespace drover
