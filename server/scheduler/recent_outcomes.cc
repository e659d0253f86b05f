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

void RecentOutcomes::NoteClaim(ChangeId change, JobId dependency) {
  claims_.emplace_back(change, dependency);
  if (claims_.size() <= kRemembered) return;
  claims_from_ = claims_.front().first;
  claims_.pop_front();
}

bool RecentOutcomes::CatchUp(OutcomeLookup& lookup) const {
  for (auto next = std::ranges::upper_bound(outcomes_, lookup.as_of, {},
                                            &Ending::change);
       next != outcomes_.end(); ++next) {
    const auto asked = lookup.outcomes.find(next->job);
    if (asked != lookup.outcomes.end()) asked->second = next->outcome;
  }
  return lookup.as_of >= outcomes_from_ || lookup.as_of >= last_undoing_;
}

std::optional<absl::flat_hash_set<JobId>> RecentOutcomes::ClaimedSince(
    ChangeId as_of) const {
  if (as_of < claims_from_) return std::nullopt;
  absl::flat_hash_set<JobId> claimed;
  for (auto next = claims_.rbegin();
       next != claims_.rend() && next->first > as_of; ++next)
    claimed.insert(next->second);
  return claimed;
}

}  // namespace drover
