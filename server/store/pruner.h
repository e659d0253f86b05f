// Works out which rows a write must rewrite or remove in order to trim long job
// histories and to carry out retention.
#pragma once

#include <map>
#include <set>
#include <span>

#include "absl/status/status.h"
#include "server/store/store.h"

namespace drover {

// Trims the histories in `pages_to_trim` and applies `removals`, by adding to
// `pages` and `rows`. Those two hold the write that is being built, which the
// store does not contain yet.
absl::Status Prune(Store& store, const std::set<PageId>& pages_to_trim,
                   std::span<const Removal* const> removals,
                   std::map<PageId, PageWrite>& pages, Rows& rows);

}  // namespace drover
