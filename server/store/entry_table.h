// Helpers for the store's table of entries, which holds the master's small
// state as key-value pairs (see EntryKind): building keys, and reading entries.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace drover {

// These build keys from big-endian job ids, so the keys sort in order of id.
std::string KeyOfJob(JobId job);
std::string KeyOfDependencyLink(JobId dependency, JobId dependant);
// Returns the job at the start of either kind of key. In a dependency link's
// key, that is the dependency.
JobId JobOfKey(std::string_view key);
JobId DependantOfKey(std::string_view link_key);

// These return their results in order of key.
absl::StatusOr<std::vector<EntryRow>> EntriesWithPrefix(
    Snapshot& snapshot, EntryKind kind, const std::string& prefix);
absl::StatusOr<std::vector<SavedState>> SavedStatesWithPrefix(
    Snapshot& snapshot, const std::string& prefix);

// Reads the state that a master needs at start-up, apart from its jobs. The
// caller must set `same_process`.
absl::StatusOr<RecoveredState> ReadRecoveredState(Snapshot& snapshot);

}  // namespace drover
