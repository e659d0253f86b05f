#include "server/feeds/folder/folder_state.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"

namespace drover::feeds {
namespace {

// Missing items are remembered because an unmounted folder looks empty, and its
// items must not all run again when it returns.
constexpr std::chrono::days kRememberMissingFor{7};

}  // namespace

FolderState::FolderState(std::string feed, BlockingMasterClient master)
    : feed_(std::move(feed)),
      prefix_(absl::StrCat("folder\n", feed_, "\n")),
      master_(master) {}

absl::Status FolderState::Load() {
  DROVER_ASSIGN_OR_RETURN(const auto saved_states, master_.Read(prefix_));
  unsaved_.clear();
  for (auto& [name, entry] : entries_) entry = {.seen = entry.seen};
  for (const SavedState& saved_state : saved_states) {
    const std::string name = saved_state.key().substr(prefix_.size());
    ItemState& entry = entries_[name];
    if (!entry.record.emplace().ParseFromString(saved_state.value())) {
      return absl::DataLossError("the store's record of " + name +
                                 " is damaged");
    }
    if (!saved_state.jobs().empty()) entry.job = JobId(saved_state.jobs(0));
  }
  return absl::OkStatus();
}

// Records when an item goes missing or returns, and forgets it after
// kRememberMissingFor.
void FolderState::TrackAbsence(Item& item, bool may_forget, WallTime now) {
  ItemState& entry = item.second;
  if (!entry.record) return;
  const int64_t since = entry.record->missing_since_us();
  const bool was_present = since == 0;
  if (entry.seen.has_value() != was_present) {
    entry.record->set_missing_since_us(entry.seen ? 0 : ToMicros(now));
    Save(item);
  } else if (!entry.seen && may_forget &&
             now - FromMicros(since) > kRememberMissingFor) {
    entry = {};
    Save(item);
  }
}

void FolderState::ApplyScan(const wire::Listing& listing, Instant now) {
  absl::flat_hash_map<const ItemState*, const wire::ScannedItem*> found;
  found.reserve(listing.items_size());
  for (const wire::ScannedItem& item : listing.items()) {
    found[&entries_[item.name()]] = &item;
  }
  const bool complete = listing.problem().empty();
  for (Item& item : entries_) {
    std::optional<ItemState::Seen>& seen = item.second.seen;
    const auto scanned = found.find(&item.second);
    if (scanned == found.end()) {
      seen.reset();
    } else if (const wire::ScannedItem& it = *scanned->second;
               !seen || seen->signature != it.signature()) {
      seen = {.version = it.version(),
              .stamp = it.stamp(),
              .signature = it.signature(),
              .change_time = FromMicros(it.change_time()),
              .since = now.steady};
    }
    // A missing item that has a job is dealt with when the job ends. It is
    // tracked here only if the folder itself has been replaced.
    const bool awaited =
        item.second.job &&
        item.second.record->folder_inode() == listing.folder_inode();
    if (seen || (complete && !awaited)) {
      TrackAbsence(item, /*may_forget=*/!found.empty(), now.wall);
    }
  }
  std::erase_if(entries_, [](const Item& item) {
    return !item.second.seen && !item.second.record;
  });
}

SavedStateWrite FolderState::SavedStateOf(const Item& item) const {
  const auto& [name, entry] = item;
  SavedStateWrite saved_state{.key = prefix_ + name};
  if (entry.record) saved_state.value = entry.record->SerializeAsString();
  if (entry.job) saved_state.jobs = {entry.job};
  return saved_state;
}

void FolderState::Save(const Item& item) {
  unsaved_.push_back(SavedStateOf(item));
}

absl::Status FolderState::Commit() {
  return master_.Write(std::exchange(unsaved_, {}));
}

absl::Status FolderState::Submit(v1::ScheduleRequest request, Items items) {
  DROVER_RETURN_IF_ERROR(Commit());
  std::vector<SavedStateWrite> saved_states;
  for (const Item* item : items) {
    SavedStateWrite saved_state = SavedStateOf(*item);
    saved_state.first_index = static_cast<int>(saved_states.size());
    saved_state.index_count = 1;
    saved_states.push_back(std::move(saved_state));
  }
  DROVER_ASSIGN_OR_RETURN(
      const v1::ScheduleResponse response,
      master_.Submit(feed_, std::move(request), std::move(saved_states)));
  for (int i = 0; i < response.job_ids_size(); ++i) {
    items[i]->second.job = JobId(response.job_ids(i));
  }
  return absl::OkStatus();
}

}  // namespace drover::feeds
