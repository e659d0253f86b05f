#include "server/scheduler/dependencies.h"

namespace drover {

void Dependencies::Add(JobId job, Waiter waiter) {
  for (const JobId dependency : waiter.dependencies)
    edges_.emplace(dependency, job);
  waiters_[job] = std::move(waiter);
}

std::vector<JobId> Dependencies::Remove(JobId job) {
  std::vector<JobId> dependencies =
      std::move(waiters_.extract(job).mapped().dependencies);
  for (const JobId dependency : dependencies) edges_.erase({dependency, job});
  return dependencies;
}

std::vector<JobId> Dependencies::Complete(JobId dependency) {
  std::vector<JobId> freed;
  for (const JobId job : DependantsOf(dependency)) {
    if (--waiters_.at(job).unfinished > 0) continue;
    Remove(job);
    freed.push_back(job);
  }
  return freed;
}

void Dependencies::Reopen(JobId dependency) {
  for (const JobId job : DependantsOf(dependency))
    ++waiters_.at(job).unfinished;
}

std::vector<JobId> Dependencies::DependantsOf(JobId dependency) const {
  std::vector<JobId> dependants;
  for (auto edge = edges_.lower_bound({dependency, JobId()});
       edge != edges_.end() && edge->first == dependency; ++edge) {
    dependants.push_back(edge->second);
  }
  return dependants;
}

bool Dependencies::HasDependants(JobId dependency) const {
  const auto edge = edges_.lower_bound({dependency, JobId()});
  return edge != edges_.end() && edge->first == dependency;
}

}  // namespace drover
