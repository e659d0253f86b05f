// The part of a write that takes things out of the store.
#pragma once

#include <map>
#include <set>
#include <span>

#include "absl/status/status.h"
#include "server/store/store.h"

namespace drover {

// Trims the histories in the `pages_to_trim` pages, and carries out the
// removals. `pages` and `rows` are the write so far, which the store does not
// have yet.
absl::Status Prune(Store& store, const std::set<PageId>& pages_to_trim,
                   std::span<const Removal* const> removals,
                   std::map<PageId, PageWrite>& pages, Rows& rows);

}  // namespace drover
