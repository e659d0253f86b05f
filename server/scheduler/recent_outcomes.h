// What has happened since a caller read the store.
#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "server/model/dependency_outcome.h"
#include "server/model/ids.h"

namespace drover {

// The scheduler forgets a job as it finishes, before the store has heard of it.
// Without this, a job that depends on many that keep finishing would be looked
// up again and again. Only so much is kept: a read can be too old.
class RecentOutcomes {
 public:
  explicit RecentOutcomes(ChangeId start)
      : outcomes_from_(start), links_from_(start), last_invalidation_(start) {}

  // Each in order of change.
  void NoteOutcome(ChangeId change, JobId job, DependencyOutcome outcome);
  void NoteLink(ChangeId change, JobId dependency);
  // Some finished job was rescheduled or removed.
  void NoteInvalidation(ChangeId change) { last_invalidation_ = change; }

  // Applies the outcomes noted since. If it returns true, what the lookup calls
  // finished is right for every job that the scheduler does not have.
  bool CatchUp(OutcomeLookup& lookup) const;
  // The jobs that have been claimed since; none if that is too long ago.
  std::optional<absl::flat_hash_set<JobId>> LinkedSince(ChangeId as_of) const;

 private:
  struct Entry {
    ChangeId change;
    JobId job;
    DependencyOutcome outcome;
  };

  std::deque<Entry> outcomes_;
  std::deque<std::pair<ChangeId, JobId>> links_;
  // Each has all that came after this.
  ChangeId outcomes_from_;
  ChangeId links_from_;
  ChangeId last_invalidation_;
};

}  // namespace drover
