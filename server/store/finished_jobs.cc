#include "server/store/finished_jobs.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/model/packed.h"
#include "server/store/entry_table.h"

namespace drover {
namespace {

// Returns the jobs that failed because of `jobs`, directly or through other
// dependants, up to a limit. The result is sorted, and does not include `jobs`.
absl::StatusOr<std::vector<JobId>> DependantsFailedBy(
    Snapshot& snapshot, const std::vector<StoredJob>& jobs) {
  std::vector<JobId> failed;
  absl::flat_hash_set<JobId> seen;
  for (const StoredJob& job : jobs) {
    const v1::Job::State state = job.last.state();
    if (state != v1::Job::FAILED && state != v1::Job::CANCELLED) continue;
    failed.emplace_back(job.last.job_id());
    seen.insert(failed.back());
  }
  const size_t given = failed.size();
  const size_t limit = given + kMaxRescheduledDependants;
  for (size_t i = 0; i < failed.size() && failed.size() < limit; ++i) {
    DROVER_ASSIGN_OR_RETURN(
        const auto rows, EntriesWithPrefix(snapshot, EntryKind::kDependencyLink,
                                           KeyOfJob(failed[i])));
    for (const EntryRow& row : rows) {
      DependencyLink link;
      DROVER_RETURN_IF_ERROR(ParseStored(row.value, link));
      const JobId dependant = DependantOfKey(row.key);
      if (link.decisive() && failed.size() < limit &&
          seen.insert(dependant).second)
        failed.push_back(dependant);
    }
  }
  failed.erase(failed.begin(), failed.begin() + static_cast<ptrdiff_t>(given));
  std::ranges::sort(failed);
  return failed;
}

absl::StatusOr<std::vector<StoredJob>> LoadJobs(JobReader& reader,
                                                std::span<const JobId> jobs) {
  std::vector<StoredJob> stored(jobs.size());
  DROVER_RETURN_IF_ERROR(
      reader.VisitLast(jobs, [&](const record::Change& last) -> absl::Status {
        const auto index =
            std::ranges::lower_bound(jobs, JobId(last.job_id())) - jobs.begin();
        DROVER_ASSIGN_OR_RETURN(stored[index], reader.ReadStoredJob(last));
        return absl::OkStatus();
      }));
  return stored;
}

}  // namespace

absl::StatusOr<OutcomeLookup> LookUpOutcomes(JobReader& reader,
                                             std::span<const JobId> jobs) {
  OutcomeLookup lookup{.as_of = reader.head().last_change};
  lookup.outcomes.reserve(jobs.size());
  // A job that the store does not know is left with the default outcome.
  for (const JobId job : jobs) lookup.outcomes.try_emplace(job);
  const auto add_outcome = [&](record::Change last) -> absl::Status {
    if (last.state() == v1::Job::FAILED)
      DROVER_RETURN_IF_ERROR(reader.LoadDetails(last));
    lookup.outcomes[JobId(last.job_id())] = OutcomeOf(last);
    return absl::OkStatus();
  };
  DROVER_RETURN_IF_ERROR(reader.VisitKnown(jobs, add_outcome));
  return lookup;
}

absl::StatusOr<RescheduleSet> LookUpRescheduleSet(JobReader& reader,
                                                  std::span<const JobId> jobs) {
  RescheduleSet found;
  DROVER_ASSIGN_OR_RETURN(found.jobs, LoadJobs(reader, jobs));
  DROVER_ASSIGN_OR_RETURN(const auto dependants,
                          DependantsFailedBy(reader.snapshot(), found.jobs));
  DROVER_ASSIGN_OR_RETURN(found.dependants, LoadJobs(reader, dependants));
  std::vector<JobId> dependencies;
  for (const auto* group : {&found.jobs, &found.dependants}) {
    for (const StoredJob& job : *group) {
      dependencies.insert(dependencies.end(), job.dependencies.begin(),
                          job.dependencies.end());
    }
  }
  SortDistinct(dependencies);
  DROVER_ASSIGN_OR_RETURN(found.lookup, LookUpOutcomes(reader, dependencies));
  return found;
}

}  // namespace drover
