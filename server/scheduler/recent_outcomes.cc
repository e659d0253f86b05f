#include "server/scheduler/recent_outcomes.h"

#include <algorithm>

namespace drover {
namespace {

constexpr size_t kRemembered = 32'768;

}  // namespace

void RecentOutcomes::NoteOutcome(ChangeId change, JobId job,
                                 DependencyOutcome outcome) {
  outcomes_.push_back({change, job, std::move(outcome)});
  if (outcomes_.size() <= kRemembered) return;
  outcomes_from_ = outcomes_.front().change;
  outcomes_.pop_front();
}

void RecentOutcomes::NoteLink(ChangeId change, JobId dependency) {
  links_.emplace_back(change, dependency);
  if (links_.size() <= kRemembered) return;
  links_from_ = links_.front().first;
  links_.pop_front();
}

bool RecentOutcomes::CatchUp(OutcomeLookup& lookup) const {
  for (auto next = std::ranges::upper_bound(outcomes_, lookup.as_of, {},
                                            &Entry::change);
       next != outcomes_.end(); ++next) {
    const auto asked = lookup.outcomes.find(next->job);
    if (asked != lookup.outcomes.end()) asked->second = next->outcome;
  }
  // A lookup that is older than `outcomes_` is still right about finished jobs
  // if none has been rescheduled or removed since.
  return lookup.as_of >= outcomes_from_ || lookup.as_of >= last_invalidation_;
}

std::optional<absl::flat_hash_set<JobId>> RecentOutcomes::LinkedSince(
    ChangeId as_of) const {
  if (as_of < links_from_) return std::nullopt;
  absl::flat_hash_set<JobId> linked;
  for (auto next = links_.rbegin();
       next != links_.rend() && next->first > as_of; ++next)
    linked.insert(next->second);
  return linked;
}

}  // namespace drover
