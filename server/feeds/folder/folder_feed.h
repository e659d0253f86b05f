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
             BlockingMasterClient desk);

  // Does what is due, which may hang until the task is asked to stop. After an
  // error it can be called again.
  absl::Status Advance(pool::Context& context);

  const v1::Feed& status() const { return status_; }

 private:
  using Batch = std::vector<FolderState::Item*>;

  absl::Status Step(pool::Context& context);
  absl::Status FollowJobs();
  absl::Status FollowRescheduledJobs();
  absl::Status Scan(pool::Context& context);

  bool HasSettled(const Entry& entry) const;
  Fate FateOf(v1::Job::State state) const;
  absl::Status WithdrawOutdatedJobs(pool::Context& context);
  absl::Status Withdraw(std::span<FolderState::Item* const> items);
  absl::Status Conclude(pool::Context& context);
  absl::Status Dispose(std::span<FolderState::Item* const> items,
                       pool::Context& context);
  void Record(FolderState::Item& item, const wire::Receipt& receipt);
  void LeaveInPlace(FolderState::Item& item);
  absl::Status SubmitNew(const std::set<const Entry*>& undecided,
                         pool::Context& context);
  absl::Status Submit(std::span<FolderState::Item* const> items,
                      pool::Context& context);
  void TakeStock(std::string problem);

  const FolderOptions options_;
  const BlockingMasterClient desk_;
  FolderState ledger_;
  FolderProcess scout_;
  v1::Feed status_;
  bool loaded_ = false;

  // Of the last scan.
  SteadyTime scan_start_;
  uint64_t folder_inode_ = 0;
  bool scan_was_whole_ = false;

  // A large folder must not keep a core busy, so work is followed by a rest.
  SteadyTime resting_until_;
  SteadyTime next_scan_;
  SteadyTime next_look_for_rescheduled_;
};

}  // namespace drover::feeds
