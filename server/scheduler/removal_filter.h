// The scheduler's part in retention. The master proposes old jobs for removal,
// and this class retains those that are still needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/recent_outcomes.h"

namespace drover {

class RemovalFilter {
 public:
  RemovalFilter(CurrentStep& step, JobCounters& counters, const JobTable& jobs,
                RecentOutcomes& recent, const Dependencies& dependencies)
      : step_(step),
        counters_(counters),
        jobs_(jobs),
        recent_(recent),
        dependencies_(dependencies) {}

  // Sets the jobs that the saved state with this key keeps from being removed,
  // replacing those that it kept before.
  void KeepJobs(const std::string& key, std::vector<JobId> jobs);
  // Whether the job is in the job table, is a dependency of a waiting job, or
  // is kept by a saved state.
  bool Needs(JobId id) const {
    return jobs_.contains(id) || dependencies_.HasDependants(id) ||
           keep_counts_.contains(id);
  }
  // Adds the removal to the commit, less the jobs that are still needed.
  absl::Status Sweep(input::Sweep& sweep);

 private:
  CurrentStep& step_;
  JobCounters& counters_;
  const JobTable& jobs_;
  RecentOutcomes& recent_;
  const Dependencies& dependencies_;

  absl::flat_hash_map<std::string, std::vector<JobId>> kept_by_key_;
  // How many saved states keep each job.
  absl::flat_hash_map<JobId, int32_t> keep_counts_;
};

}  // namespace drover
