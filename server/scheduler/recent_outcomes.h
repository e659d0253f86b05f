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
      : outcomes_from_(start), claims_from_(start), last_undoing_(start) {}

  // Each in order of change.
  void NoteOutcome(ChangeId change, JobId job, DependencyOutcome outcome);
  void NoteClaim(ChangeId change, JobId dependency);
  // Some finished job was rescheduled or removed.
  void NoteUndoing(ChangeId change) { last_undoing_ = change; }

  // Applies the outcomes noted since. If it returns true, what the lookup calls
  // finished is right for every job that the scheduler does not have.
  bool CatchUp(OutcomeLookup& lookup) const;
  // The jobs that have been claimed since; none if that is too long ago.
  std::optional<absl::flat_hash_set<JobId>> ClaimedSince(ChangeId as_of) const;

 private:
  struct Ending {
    ChangeId change;
    JobId job;
    DependencyOutcome outcome;
  };

  std::deque<Ending> outcomes_;
  std::deque<std::pair<ChangeId, JobId>> claims_;
  // Each has all that came after this.
  ChangeId outcomes_from_;
  ChangeId claims_from_;
  ChangeId last_undoing_;
};

}  // namespace drover
