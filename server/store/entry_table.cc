#include "server/store/entry_table.h"

#include <endian.h>

#include <limits>
#include <utility>

#include "client/base/status_macros.h"
#include "server/model/packed.h"

namespace drover {
namespace {

template <typename Record>
absl::Status ReadRecords(Snapshot& snapshot, EntryKind kind,
                         std::vector<Record>& records) {
  DROVER_ASSIGN_OR_RETURN(const auto rows,
                          EntriesWithPrefix(snapshot, kind, ""));
  for (const EntryRow& row : rows)
    DROVER_RETURN_IF_ERROR(ParseStored(row.value, records.emplace_back()));
  return absl::OkStatus();
}

}  // namespace

std::string KeyOfJob(JobId job) {
  const uint64_t big_endian = htobe64(job.value());
  return {reinterpret_cast<const char*>(&big_endian), sizeof(big_endian)};
}

std::string KeyOfDependencyLink(JobId dependency, JobId dependant) {
  return KeyOfJob(dependency) + KeyOfJob(dependant);
}

JobId JobOfKey(std::string_view key) {
  uint64_t big_endian = 0;
  key.copy(reinterpret_cast<char*>(&big_endian), sizeof(big_endian));
  return JobId(static_cast<int64_t>(be64toh(big_endian)));
}

JobId DependantOfKey(std::string_view link_key) {
  return JobOfKey(link_key.substr(link_key.size() / 2));
}

absl::StatusOr<std::vector<EntryRow>> EntriesWithPrefix(
    Snapshot& snapshot, EntryKind kind, const std::string& prefix) {
  // `end` is the smallest key after all those with the prefix, or is empty if
  // there is no such key.
  std::string end = prefix.substr(0, prefix.find_last_not_of('\xff') + 1);
  if (!end.empty()) end.back() = static_cast<char>(end.back() + 1);
  return snapshot.Entries(kind, prefix, end,
                          std::numeric_limits<size_t>::max());
}

absl::StatusOr<std::vector<SavedState>> SavedStatesWithPrefix(
    Snapshot& snapshot, const std::string& prefix) {
  DROVER_ASSIGN_OR_RETURN(
      auto rows, EntriesWithPrefix(snapshot, EntryKind::kSavedState, prefix));
  std::vector<SavedState> saved_states;
  for (EntryRow& row : rows) {
    DROVER_RETURN_IF_ERROR(ParseStored(row.value, saved_states.emplace_back()));
    saved_states.back().set_key(std::move(row.key));
  }
  return saved_states;
}

absl::StatusOr<RecoveredState> ReadRecoveredState(Snapshot& snapshot) {
  RecoveredState state{.head = snapshot.head()};
  DROVER_RETURN_IF_ERROR(
      ReadRecords(snapshot, EntryKind::kWorker, state.workers));
  DROVER_RETURN_IF_ERROR(
      ReadRecords(snapshot, EntryKind::kResource, state.resources));
  DROVER_RETURN_IF_ERROR(
      ReadRecords(snapshot, EntryKind::kRunTimes, state.run_times));
  DROVER_ASSIGN_OR_RETURN(state.saved_states,
                          SavedStatesWithPrefix(snapshot, ""));
  DROVER_ASSIGN_OR_RETURN(
      const auto paused,
      EntriesWithPrefix(snapshot, EntryKind::kPausedQueue, ""));
  for (const EntryRow& row : paused) state.paused_queues.push_back(row.key);
  return state;
}

}  // namespace drover
