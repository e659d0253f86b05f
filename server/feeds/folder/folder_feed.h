// A feed that watches a folder. It submits a job for each version of each item,
// and keeps, moves or deletes the item when the job has finished. wire.proto
// defines an item's version, stamp and signature.
#pragma once

#include <set>
#include <string>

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

  // Does one round of work, if any is due. If the folder hangs, this blocks
  // until the task is stopped. It may be called again after an error.
  absl::Status Advance(pool::Context& context);

  const v1::Feed& status() const { return status_; }

 private:
  using Item = FolderState::Item;
  using Items = FolderState::Items;

  absl::Status RunRound(pool::Context& context);
  // Notes which jobs have finished, and asks for a scan if any has.
  absl::Status PollJobs();
  // Resumes tracking of failed or cancelled jobs that a user has rescheduled.
  absl::Status PollRescheduledJobs();
  absl::Status ScanAndAct(pool::Context& context);

  bool HasSettled(const ItemState& entry) const;
  ItemAction ActionFor(v1::Job::State state) const;
  // Cancels the waiting jobs whose items have changed since they were
  // submitted.
  absl::Status CancelOutdatedJobs(pool::Context& context);
  absl::Status CancelIfWaiting(Items items);
  absl::Status ActOnFinishedJobs(pool::Context& context);
  absl::Status RemoveItems(Items items, pool::Context& context);
  // Forgets an item that was removed, or arranges to try the removal again.
  void RecordRemoval(Item& item, const wire::RemovalResult& result);
  // Stops tracking the item's job and leaves the item in the folder. An
  // unsuccessful job is remembered if rescheduling it could still remove the
  // item.
  void LeaveInPlace(Item& item);
  // Submits the new items that have settled, except for those in `undecided`,
  // which may yet prove to be a job's own output.
  absl::Status SubmitNew(const std::set<const ItemState*>& undecided,
                         pool::Context& context);
  absl::Status Submit(Items items, pool::Context& context);
  // Updates status_, and brings the next scan forward to when an item will
  // settle.
  void UpdateStatus(std::string problem);

  const FolderOptions options_;
  FolderState state_;
  FolderProcess process_;
  v1::Feed status_;
  bool loaded_ = false;

  // These describe the last scan.
  SteadyTime scan_start_;
  uint64_t folder_inode_ = 0;
  bool scan_was_complete_ = false;

  // A rest follows each round, so that a large folder does not keep a core
  // busy.
  SteadyTime resting_until_;
  SteadyTime next_scan_;
  SteadyTime next_reschedule_poll_;
};

}  // namespace drover::feeds
