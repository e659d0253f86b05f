// Reading the small named state of a store.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace drover {

// Both in order of key.
absl::StatusOr<std::vector<EntryRow>> EntriesWithPrefix(
    Snapshot& snapshot, EntryKind kind, const std::string& prefix);
absl::StatusOr<std::vector<record::Memo>> MemosWithPrefix(
    Snapshot& snapshot, const std::string& prefix);

// Fills in all but `same_process`.
absl::StatusOr<Inheritance> ReadInheritance(Snapshot& snapshot);

}  // namespace drover
