// Remembers the latest job outcomes and dependency links, to correct what a
// caller read from the store a moment before its input reached the scheduler.
#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "server/model/dependency_outcome.h"
#include "server/model/ids.h"

namespace drover {

// The scheduler forgets a job when it finishes, which is before the store has
// the outcome. Without this class, the caller would have to repeat its read
// whenever one of the jobs finished meanwhile. The memory is bounded, so a very
// old read must still be repeated.
class RecentOutcomes {
 public:
  explicit RecentOutcomes(ChangeId start)
      : outcomes_from_(start), links_from_(start), last_invalidation_(start) {}

  // Call each of these in rising order of `change`.
  void NoteOutcome(ChangeId change, JobId job, DependencyOutcome outcome);
  void NoteLink(ChangeId change, JobId dependency);
  // Notes that a finished job was rescheduled or removed, which makes an
  // outcome that was read earlier wrong.
  void NoteInvalidation(ChangeId change) { last_invalidation_ = change; }

  // Applies the outcomes noted since `lookup.as_of`. Returns true if `lookup`
  // is now right for every job that the scheduler has forgotten. Otherwise the
  // store must be read again.
  bool CatchUp(OutcomeLookup& lookup) const;
  // The dependencies that have gained a link since `as_of`, or nothing if that
  // is too long ago to tell.
  std::optional<absl::flat_hash_set<JobId>> LinkedSince(ChangeId as_of) const;

 private:
  struct Entry {
    ChangeId change;
    JobId job;
    DependencyOutcome outcome;
  };

  std::deque<Entry> outcomes_;
  std::deque<std::pair<ChangeId, JobId>> links_;
  // The two lists are complete for the changes after these.
  ChangeId outcomes_from_;
  ChangeId links_from_;
  ChangeId last_invalidation_;
};

}  // namespace drover
