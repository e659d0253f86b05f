#include "server/master/calls/event_summaries.h"

#include <algorithm>
#include <span>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr size_t kMaxSummaryBytes = 16 * kMiB;

}  // namespace

absl::StatusOr<ChangeId> EventSummaries::Skip(JobReader& reader,
                                              const CompiledFilter& filter,
                                              ChangeId position) {
  {
    const MutexLock lock(mutex_);
    const ChangeId start = position;
    for (auto next = summaries_.upper_bound(position);
         next != summaries_.end() && next->second.after <= position; ++next) {
      if (filter.MayMatch(next->second.states, next->second.terms))
        return position;
      position = next->first;
    }
    if (position != start) return position;
  }

  // No summary covers the next row, so read the row and make one.
  Summary summary{.after = position};
  ChangeId last = position;
  DROVER_ASSIGN_OR_RETURN(const auto events, reader.EventsAfter(last));
  JobTerms job_terms;
  const auto snapshot = [&]() -> absl::StatusOr<Snapshot*> {
    return &reader.snapshot();
  };
  for (const record::Change& event : events) {
    if (event.has_resource()) continue;
    DROVER_ASSIGN_OR_RETURN(const std::span<const FilterTerm> terms,
                            job_terms.Of(JobId(event.job_id()), snapshot));
    summary.states |= StateBit(event.state());
    summary.terms.insert(summary.terms.end(), terms.begin(), terms.end());
  }
  std::ranges::sort(summary.terms);
  summary.terms = std::vector<FilterTerm>(
      summary.terms.begin(), std::ranges::unique(summary.terms).begin());
  if (!filter.MayMatch(summary.states, summary.terms)) position = last;

  const MutexLock lock(mutex_);
  if (bytes_ > kMaxSummaryBytes) {
    summaries_.clear();
    bytes_ = 0;
  }
  // The factor of 3 is a rough allowance for the map's and the heap's overhead.
  bytes_ += 3 * sizeof(Summary) + summary.terms.size() * sizeof(FilterTerm);
  summaries_[last] = std::move(summary);
  return position;
}

}  // namespace drover
