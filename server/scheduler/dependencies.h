// Makes jobs wait for the jobs in their depends_on, and lets them run or fails
// them when those jobs finish.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/recent_outcomes.h"

namespace drover {

// A job waits until all of its dependencies are COMPLETED at the same time. The
// completed ones stay in the graph, because they may be rescheduled meanwhile.
class Dependencies {
 public:
  struct Summary {
    int32_t unfinished = 0;
    // A dependency that did not succeed, if any, and how the job must fail.
    JobId failed;
    std::shared_ptr<const v1::Failure> failure;
  };

  Dependencies(CurrentStep& step, JobTable& jobs, RecentOutcomes& recent)
      : step_(step), jobs_(jobs), recent_(recent) {}

  // Adds a recovered job to the graph. Jobs may be restored in any order.
  void Restore(const StoredJob& stored);

  // Brings outcomes that a caller read from the store up to date. Returns
  // ABORTED if they are too old for that, and the caller must read them again.
  absl::Status Refresh(OutcomeLookup& lookup) const;
  // A dependency that retention has removed counts as completed if the job
  // `has_run` before, and as failed if not.
  Summary Summarize(std::span<const JobId> dependencies,
                    const OutcomeLookup& lookup, bool has_run) const;

  // Records the job as ACCEPTED, waiting for any unfinished dependencies. If
  // one has failed, the job is then recorded as FAILED too.
  void Accept(JobId id, Job& job, std::vector<JobId> dependencies,
              const OutcomeLookup& lookup);
  // Records a job that awaits dependencies as CANCELLED.
  void Cancel(JobId id) { FinishWaiter(id, JobId(), nullptr); }
  // Makes the dependants of a job that was finished wait for it again.
  void Reopen(JobId dependency);

  void BeginStep() { propagated_ = 0; }
  // Passes on to their dependants the outcomes of the jobs that have finished
  // in this step since the last call.
  void Propagate();

  // Returns a waiting job's first unfinished dependency, and how many are
  // unfinished.
  std::pair<JobId, int32_t> Awaited(JobId id) const;
  // The dependencies of a waiting job, finished or not. Any other job has none.
  std::span<const JobId> Of(JobId id) const;
  bool HasDependants(JobId dependency) const;
  int64_t edges() const { return std::ssize(edges_); }

 private:
  struct Waiter {
    std::vector<JobId> dependencies;
    int32_t unfinished = 0;
  };

  void AddWaiter(JobId id, Waiter waiter);
  // Returns the job's dependencies.
  std::vector<JobId> RemoveWaiter(JobId id);
  // Finishes a waiting job as FAILED because of the dependency `failed`, or as
  // CANCELLED if `failure` is null, and stores its dependency links.
  void FinishWaiter(JobId id, JobId failed, const v1::Failure* failure);
  std::vector<JobId> DependantsOf(JobId dependency) const;

  CurrentStep& step_;
  JobTable& jobs_;
  RecentOutcomes& recent_;

  absl::flat_hash_map<JobId, Waiter> waiters_;
  // Pairs of a dependency and a job that waits for it.
  absl::btree_set<std::pair<JobId, JobId>> edges_;
  // How many of this step's changes Propagate has seen.
  size_t propagated_ = 0;
};

}  // namespace drover
