// Which jobs wait for which.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"

namespace drover {

// A job is here until all of its dependencies are COMPLETED at one time. So the
// completed ones are remembered too, as they may be rescheduled meanwhile.
class Dependencies {
 public:
  struct Waiter {
    std::vector<JobId> dependencies;
    int32_t unfinished = 0;
  };

  void Add(JobId job, Waiter waiter);
  // Returns its dependencies.
  std::vector<JobId> Remove(JobId job);

  // Removes and returns the jobs that waited for this one last.
  std::vector<JobId> Complete(JobId dependency);
  // It is unfinished, and was not counted so.
  void Reopen(JobId dependency);

  const Waiter& at(JobId job) const { return waiters_.at(job); }
  std::vector<JobId> DependantsOf(JobId dependency) const;
  bool HasDependants(JobId dependency) const;
  int64_t edges() const { return static_cast<int64_t>(edges_.size()); }

 private:
  absl::flat_hash_map<JobId, Waiter> waiters_;
  // A dependency and its dependant.
  absl::btree_set<std::pair<JobId, JobId>> edges_;
};

}  // namespace drover
