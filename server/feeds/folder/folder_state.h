// What a feed knows about each item in its folder: what the last scan found,
// and what is recorded in the store.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/feeds/blocking_master_client.h"
#include "server/feeds/folder/wire.pb.h"
#include "server/feeds/record.pb.h"

namespace drover::feeds {

struct ItemState {
  // The item as the last scan found it.
  struct Seen {
    // A hash of the names, sizes, times and inodes of its matching files. Each
    // version gets one job.
    uint64_t version = 0;
    // This hash adds the ctimes, so it also changes with a rewrite that
    // restores the size and the time.
    uint64_t stamp = 0;
    // Like the stamp, but over all of its files. The item has settled when this
    // stops changing.
    uint64_t signature = 0;
    WallTime change_time;
    // When a scan first found this signature, or a writer was last detected.
    SteadyTime since;
    // 0 if it came from outside, 1 if it is the output of such an item's job,
    // and so on. It serves to stop a feed that triggers itself, and is empty
    // until it has been worked out.
    std::optional<int32_t> generation;
  };

  // Whether the folder holds a version that has been neither submitted nor set
  // aside as a job's own output. Once its job has been dealt with, the recorded
  // stamp is 0, and only the version counts.
  bool is_new() const {
    return seen && (!record || record->version() != seen->version ||
                    (record->stamp() != 0 && record->stamp() != seen->stamp));
  }

  // Empty if the last scan did not find the item.
  std::optional<Seen> seen;

  // These two are kept in the store. `job` is set until the feed has acted on
  // the job's result.
  std::optional<record::FolderItem> record;
  JobId job;

  // The job's final state, if the job had finished before the last scan began.
  std::optional<v1::Job::State> final_state;
  // When to try again to move or delete the item, and why the last try failed.
  SteadyTime retry_time;
  std::string problem;
};

// The state of all of one feed's items. Not thread-safe.
class FolderState {
 public:
  // Keyed by the item's path relative to the folder.
  using Entries = std::map<std::string, ItemState>;
  using Item = Entries::value_type;
  using Items = std::span<Item* const>;

  FolderState(std::string feed, BlockingMasterClient master);

  // Reads the records and jobs from the store, and keeps only the scan results
  // from memory. Call this first, and again after any error.
  absl::Status Load();

  // Applies a scan that ended at `now`, and forgets items that have been
  // missing for a long time.
  void ApplyScan(const wire::Listing& listing, Instant now);

  // Queues the item's record and job for the next Commit. If the item has no
  // record, the stored one is deleted.
  void Save(const Item& item);
  absl::Status Commit();
  // Schedules the request's jobs, one for each item, in the same commit as the
  // items' records.
  absl::Status Submit(v1::ScheduleRequest request, Items items);

  const std::string& feed() const { return feed_; }
  const BlockingMasterClient& master() const { return master_; }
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
