// The small named state of a store.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace drover {

// Keys that sort as their ids do.
std::string KeyOfJob(JobId job);
std::string KeyOfDependencyLink(JobId dependency, JobId dependant);
// From the beginning of either.
JobId JobOfKey(std::string_view key);
JobId DependantOfKey(std::string_view link_key);

// Both in order of key.
absl::StatusOr<std::vector<EntryRow>> EntriesWithPrefix(
    Snapshot& snapshot, EntryKind kind, const std::string& prefix);
absl::StatusOr<std::vector<SavedState>> SavedStatesWithPrefix(
    Snapshot& snapshot, const std::string& prefix);

// Fills in all but `same_process`.
absl::StatusOr<RecoveredState> ReadRecoveredState(Snapshot& snapshot);

}  // namespace drover
