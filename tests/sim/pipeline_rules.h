// Checks each change against the rules for dependencies, unique keys and
// retention.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/scheduler/step.h"
#include "tests/sim/per_job.h"
#include "tests/sim/world.h"

namespace drover::sim {

// This is a part of the RuleChecker, and can be copied with it.
class PipelineRules {
 public:
  void Accept(const AcceptedBatch& batch);
  void Follow(const record::Change& change, Coverage& coverage);
  // Call this after Follow has seen all of a step's changes.
  void Finish(const Step& step, Coverage& coverage);
  // Checks that each job that waits for dependencies, or failed for one, has a
  // reason to.
  void CheckBlocked() const;

  bool IsRemoved(JobId id) const { return jobs_.at(id).removed; }
  const std::string& KeyOf(JobId id) const { return jobs_.at(id).key; }
  const std::set<JobId>& DependenciesOf(JobId id) const {
    return jobs_.at(id).dependencies;
  }

 private:
  struct Job {
    std::string key;
    std::set<JobId> dependencies;
    v1::Job::State state = v1::Job::STATE_UNSPECIFIED;
    bool open = false;
    bool blocked = false;
    // The change that last finished the job.
    ChangeId finished;
    bool removed = false;
  };

  void Remove(const Removal& removal, Coverage& coverage);
  bool IsWaitedFor(JobId id, ChangeId horizon) const;
  void CheckBlocked(JobId id, const Job& job) const;

  PerJob<Job> jobs_;
  std::map<std::string, JobId> holders_;
  std::map<std::string, std::vector<JobId>> saved_states_;
  // The stored jobs whose last change has `blocked` set.
  std::set<JobId> blocked_;
};

}  // namespace drover::sim
