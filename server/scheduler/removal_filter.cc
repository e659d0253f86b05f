#include "server/scheduler/removal_filter.h"

#include <utility>

namespace drover {

void RemovalFilter::KeepJobs(const std::string& key, std::vector<JobId> jobs) {
  if (const auto before = kept_by_key_.extract(key)) {
    for (const JobId id : before.mapped()) {
      if (--keep_counts_.at(id) == 0) keep_counts_.erase(id);
    }
  }
  for (const JobId id : jobs) ++keep_counts_[id];
  if (!jobs.empty()) kept_by_key_[key] = std::move(jobs);
}

absl::Status RemovalFilter::Sweep(input::Sweep& sweep) {
  // The caller did not see the dependency links that were made after its read.
  const auto linked = recent_.LinkedSince(sweep.as_of);
  if (!linked) return absl::AbortedError("too much has changed meanwhile");
  // The removal takes a change id, so that a later lookup of outcomes can tell
  // whether it read the store before or after the removal.
  step_.AddChange().set_hidden(true);
  recent_.NoteInvalidation(step_.last_change());
  Removal& removal =
      step_.commit().removals.emplace_back(std::move(sweep.removal));
  for (const JobId id : std::exchange(removal.jobs, {})) {
    if (Needs(id) || linked->contains(id)) {
      removal.retained.push_back(id);
    } else {
      removal.jobs.push_back(id);
      recent_.NoteOutcome(step_.last_change(), id,
                          {DependencyOutcome::Kind::kMissing});
    }
  }
  counters_.removed += std::ssize(removal.jobs);
  return absl::OkStatus();
}

}  // namespace drover
