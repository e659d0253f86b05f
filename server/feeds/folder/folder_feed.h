// Submits a job for each version of each item of a folder, and then moves or
// deletes the item.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "drover/pool/task.h"
#include "server/feeds/blocking_master_client.h"
#include "server/feeds/folder/folder_process.h"
#include "server/feeds/folder/folder_state.h"
#include "server/feeds/options.h"

namespace drover::feeds {

// Not thread-safe.
class FolderFeed {
 public:
  FolderFeed(std::string name, FolderOptions options,
             BlockingMasterClient master);

  // Does what is due, which may hang until the task is asked to stop. After an
  // error it can be called again.
  absl::Status Advance(pool::Context& context);

  const v1::Feed& status() const { return status_; }

 private:
  using Batch = std::vector<FolderState::Item*>;

  absl::Status RunRound(pool::Context& context);
  absl::Status PollJobs();
  absl::Status PollRescheduledJobs();
  absl::Status Scan(pool::Context& context);

  bool HasSettled(const ItemState& entry) const;
  ItemAction ActionFor(v1::Job::State state) const;
  absl::Status CancelOutdatedJobs(pool::Context& context);
  absl::Status CancelIfWaiting(std::span<FolderState::Item* const> items);
  absl::Status ActOnFinishedJobs(pool::Context& context);
  absl::Status RemoveItems(std::span<FolderState::Item* const> items,
                           pool::Context& context);
  void RecordRemoval(FolderState::Item& item,
                     const wire::RemovalResult& result);
  void LeaveInPlace(FolderState::Item& item);
  absl::Status SubmitNew(const std::set<const ItemState*>& undecided,
                         pool::Context& context);
  absl::Status Submit(std::span<FolderState::Item* const> items,
                      pool::Context& context);
  void UpdateStatus(std::string problem);

  const FolderOptions options_;
  const BlockingMasterClient master_;
  FolderState state_;
  FolderProcess process_;
  v1::Feed status_;
  bool loaded_ = false;

  // Of the last scan.
  SteadyTime scan_start_;
  uint64_t folder_inode_ = 0;
  bool scan_was_complete_ = false;

  // A large folder must not keep a core busy, so work is followed by a rest.
  SteadyTime resting_until_;
  SteadyTime next_scan_;
  SteadyTime next_reschedule_poll_;
};

}  // namespace drover::feeds
