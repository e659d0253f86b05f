#include "server/feeds/folder/folder_state.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"

namespace drover::feeds {
namespace {

// An unmounted folder looks like an empty one, and its items must not all run
// again when it is back.
constexpr std::chrono::days kRememberMissingFor{7};

}  // namespace

Ledger::Ledger(std::string feed, Desk desk)
    : feed_(std::move(feed)),
      prefix_(absl::StrCat("folder\n", feed_, "\n")),
      desk_(desk) {}

absl::Status Ledger::Load() {
  DROVER_ASSIGN_OR_RETURN(const auto memos, desk_.Read(prefix_));
  unsaved_.clear();
  for (auto& [name, entry] : entries_) entry = {.seen = entry.seen};
  for (const record::Memo& memo : memos) {
    const std::string name = memo.key().substr(prefix_.size());
    Entry& entry = entries_[name];
    if (!entry.record.emplace().ParseFromString(memo.value())) {
      return absl::DataLossError("the store's record of " + name +
                                 " is damaged");
    }
    if (!memo.jobs().empty()) entry.job = JobId(memo.jobs(0));
  }
  return absl::OkStatus();
}

void Ledger::NoteAbsence(Item& item, bool may_forget, WallTime now) {
  Entry& entry = item.second;
  if (!entry.record) return;
  const int64_t since = entry.record->missing_since_us();
  if (entry.seen.has_value() != (since == 0)) {
    entry.record->set_missing_since_us(entry.seen ? 0 : ToMicros(now));
    Save(item);
  } else if (!entry.seen && may_forget &&
             now - FromMicros(since) > kRememberMissingFor) {
    entry = {};
    Save(item);
  }
}

void Ledger::Observe(const wire::Listing& listing, Instant now) {
  absl::flat_hash_map<const Entry*, const wire::Sighting*> found;
  found.reserve(listing.items_size());
  for (const wire::Sighting& item : listing.items()) {
    found[&entries_[item.name()]] = &item;
  }
  const bool whole = listing.problem().empty();
  for (Item& item : entries_) {
    std::optional<Entry::Seen>& seen = item.second.seen;
    const auto sighting = found.find(&item.second);
    if (sighting == found.end()) {
      seen.reset();
    } else if (const wire::Sighting& it = *sighting->second;
               !seen || seen->signature != it.signature()) {
      seen = {.version = it.version(),
              .stamp = it.stamp(),
              .signature = it.signature(),
              .change_time = FromMicros(it.change_time()),
              .since = now.steady};
    }
    // One with a job is about to be dealt with, unless the folder is another.
    const bool awaited =
        item.second.job &&
        item.second.record->folder_inode() == listing.folder_inode();
    if (seen || (whole && !awaited)) {
      NoteAbsence(item, !found.empty(), now.wall);
    }
  }
  std::erase_if(entries_, [](const Item& item) {
    return !item.second.seen && !item.second.record;
  });
}

MemoWrite Ledger::MemoOf(const Item& item) const {
  const auto& [name, entry] = item;
  MemoWrite memo{.key = prefix_ + name};
  if (entry.record) memo.value = entry.record->SerializeAsString();
  if (entry.job) memo.jobs = {entry.job};
  return memo;
}

void Ledger::Save(const Item& item) { unsaved_.push_back(MemoOf(item)); }

absl::Status Ledger::Commit() {
  return desk_.Write(std::exchange(unsaved_, {}));
}

absl::Status Ledger::Submit(v1::ScheduleRequest request,
                            std::span<Item* const> items) {
  DROVER_RETURN_IF_ERROR(Commit());
  std::vector<MemoWrite> memos;
  for (const Item* item : items) {
    MemoWrite memo = MemoOf(*item);
    memo.first_place = static_cast<int>(memos.size());
    memo.places = 1;
    memos.push_back(std::move(memo));
  }
  DROVER_ASSIGN_OR_RETURN(
      const v1::ScheduleResponse response,
      desk_.Submit(feed_, std::move(request), std::move(memos)));
  for (int i = 0; i < response.job_ids_size(); ++i) {
    items[i]->second.job = JobId(response.job_ids(i));
  }
  return absl::OkStatus();
}

}  // namespace drover::feeds
