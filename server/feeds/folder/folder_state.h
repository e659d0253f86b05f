// What a feed knows of each item of its folder: what it has seen there, and
// what it has stored.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/feeds/blocking_master_client.h"
#include "server/feeds/folder/folder_process.pb.h"
#include "server/feeds/record.pb.h"

namespace drover::feeds {

struct ItemState {
  struct Seen {
    uint64_t version = 0;
    uint64_t stamp = 0;
    uint64_t signature = 0;
    WallTime change_time;
    // It has had this signature at least since then.
    SteadyTime since;
    // As in a record. Not set until it has been worked out.
    std::optional<int32_t> generation;
  };

  // This version is in the folder, and has not been dealt with.
  bool is_new() const {
    return seen && (!record || record->version() != seen->version ||
                    (record->stamp() != 0 && record->stamp() != seen->stamp));
  }

  // Not set if the last scan did not find it.
  std::optional<Seen> seen;

  // These two are stored. There is a job until its result has been acted on.
  std::optional<record::FolderItem> record;
  JobId job;

  // How that job has finished, if it had before the last scan began.
  std::optional<v1::Job::State> final_state;
  // When to try again to act on it, and why that failed.
  SteadyTime retry_time;
  std::string problem;
};

// Not thread-safe.
class FolderState {
 public:
  // By the item's name.
  using Entries = std::map<std::string, ItemState>;
  using Item = Entries::value_type;

  FolderState(std::string feed, BlockingMasterClient master);

  // Replaces what is stored with what the store has. It is needed first, and
  // after any error.
  absl::Status Load();

  // Takes in a scan that ended at `now`, and forgets items that have been
  // missing for long.
  void ApplyScan(const wire::Listing& listing, Instant now);

  // Has the next Commit store the item's record and job, or delete them.
  void Save(const Item& item);
  absl::Status Commit();
  // Commits a job for each item, with the item's record.
  absl::Status Submit(v1::ScheduleRequest request,
                      std::span<Item* const> items);

  Entries& entries() { return entries_; }

 private:
  SavedStateWrite SavedStateOf(const Item& item) const;
  void TrackAbsence(Item& item, bool may_forget, WallTime now);

  const std::string feed_;
  const std::string prefix_;
  const BlockingMasterClient master_;
  Entries entries_;
  std::vector<SavedStateWrite> unsaved_;
};

}  // namespace drover::feeds
