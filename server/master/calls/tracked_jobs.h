// Tracks the latest known state of each job that a wait or a watch names.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "client/base/wait_rule.h"
#include "server/model/ids.h"
#include "server/model/record.pb.h"

namespace drover {

// Changes may be applied in any order and more than once, as happens when they
// come from both the store and the commit bus. The newest change of a job wins.
class TrackedJobs {
 public:
  struct Status {
    ChangeId as_of;  // The change that set this status.
    v1::Job::State state = v1::Job::STATE_UNSPECIFIED;
    v1::Failure::Reason reason = v1::Failure::REASON_UNSPECIFIED;
  };

  // `ids` must be sorted, with no duplicates.
  explicit TrackedJobs(std::vector<JobId> ids)
      : ids_(std::move(ids)), statuses_(ids_.size()) {}

  // Records the change, and returns whether it belongs to one of the jobs.
  bool Apply(const record::Change& change) {
    const JobId id(change.job_id());
    if (ids_.empty() || id < ids_.front() || id > ids_.back()) return false;
    const bool consecutive = ids_.back() - ids_.front() + 1 == std::ssize(ids_);
    const auto index = consecutive
                           ? id - ids_.front()
                           : std::ranges::lower_bound(ids_, id) - ids_.begin();
    if (ids_[index] != id) return false;
    const bool failed = change.state() == v1::Job::FAILED;
    Update(index, {ChangeId(change.id()), change.state(),
                   failed ? change.result().failure().reason()
                          : v1::Failure::REASON_UNSPECIFIED});
    return true;
  }

  // Takes the newer statuses from `other`, which must track the same jobs.
  void Merge(const TrackedJobs& other) {
    for (size_t i = 0; i < statuses_.size(); ++i) Update(i, other.statuses_[i]);
  }

  const WaitCounts& counts() const { return counts_; }
  bool all_finished() const { return counts_.all_finished(); }

  const std::vector<JobId>& ids() const { return ids_; }
  // The statuses are in the same order as ids().
  std::span<const Status> statuses() const { return statuses_; }

 private:
  void Update(size_t index, const Status& status) {
    if (status.as_of <= statuses_[index].as_of) return;
    counts_.Add(statuses_[index].state, -1);
    counts_.Add(status.state);
    statuses_[index] = status;
  }

  const std::vector<JobId> ids_;
  std::vector<Status> statuses_;
  WaitCounts counts_{.total = std::ssize(ids_)};
};

}  // namespace drover
