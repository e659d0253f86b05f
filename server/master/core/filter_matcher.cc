#include "server/master/core/filter_matcher.h"

#include <algorithm>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr size_t kMaxUnmatchedBytes = 64 * kMiB;

}  // namespace

void FilterMatcher::Add(const CompiledFilter& filter,
                        std::shared_ptr<const OnMatch> listener) {
  const MutexLock lock(mutex_);
  const auto [group, is_new] = groups_.try_emplace(filter);
  auto& listeners = group->second.listeners;
  positions_[listener.get()] = {group, listeners.size()};
  listeners.push_back(std::move(listener));
  if (!is_new) return;
  // The group is indexed under the term that the fewest other groups use. Many
  // filters may share one term, such as a queue, that most jobs have too.
  const auto rarest = std::ranges::min_element(
      filter.terms, {}, [&](FilterTerm term) DROVER_REQUIRES(mutex_) {
        const auto others = by_key_.find(term);
        return others == by_key_.end() ? 0 : others->second.size();
      });
  if (rarest != filter.terms.end()) group->second.key = *rarest;
  by_key_[group->second.key].push_back(group);
}

void FilterMatcher::Remove(const std::shared_ptr<const OnMatch>& listener) {
  const MutexLock lock(mutex_);
  const auto [group, index] = positions_.at(listener.get());
  auto& listeners = group->second.listeners;
  std::swap(listeners[index], listeners.back());
  positions_.at(listeners[index].get()).index = index;
  listeners.pop_back();
  positions_.erase(listener.get());
  if (!listeners.empty()) return;
  const auto others = by_key_.find(group->second.key);
  std::erase(others->second, group);
  if (others->second.empty()) by_key_.erase(others);
  groups_.erase(group);
}

void FilterMatcher::Publish(std::span<Commit* const> commits) {
  if (const MutexLock lock(mutex_); groups_.empty()) return;
  EventBatch pending;
  for (const Commit* commit : commits) {
    for (const record::Change& change : commit->changes) {
      if (change.hidden()) continue;
      const ChangeId id(change.id());
      pending.span.Extend({id, id});
      if (!change.has_resource())
        pending.events.push_back({id, JobId(change.job_id()), change.state()});
    }
    for (const AcceptedBatch& batch : commit->batches) {
      pending.batches.push_back({batch.first, batch.time, batch.submission});
      pending.bytes += batch.submission->bytes;
    }
  }
  if (!pending.span.first) return;
  pending.bytes += sizeof(EventBatch) +
                   pending.events.capacity() * sizeof(EventBatch::Event);

  MutexLock lock(mutex_);
  // Over the limit, events are merged into one last batch that has only a span.
  if (unmatched_bytes_ < kMaxUnmatchedBytes) {
    unmatched_bytes_ += pending.bytes;
    unmatched_.push_back(std::move(pending));
  } else if (unmatched_.back().bytes > 0) {
    unmatched_.push_back({.span = pending.span});
  } else {
    unmatched_.back().span.Extend(pending.span);
  }
  if (std::exchange(matching_, true)) return;
  lock.unlock();
  PostMatchNext();
}

void FilterMatcher::PostMatchNext() {
  while (true) {
    MutexLock lock(mutex_);
    matching_ = !unmatched_.empty();
    if (!matching_ || readers_.Post([this] { MatchNext(); }).ok()) return;
    const ChangeSpan all{unmatched_.front().span.first,
                         unmatched_.back().span.last};
    unmatched_.clear();
    unmatched_bytes_ = 0;
    lock.unlock();
    NotifyListeners(/*runs=*/nullptr, all);
  }
}

void FilterMatcher::MatchNext() {
  MutexLock lock(mutex_);
  const EventBatch pending = std::move(unmatched_.front());
  unmatched_.pop_front();
  unmatched_bytes_ -= pending.bytes;
  // Filters without terms are listed under the unset key, so any other key
  // means that some filter has terms.
  const bool with_terms = by_key_.size() > by_key_.count(FilterTerm());
  lock.unlock();

  // An error is not reported here. It wakes every watch, and those that meet
  // the same error in their own reads report it.
  const absl::StatusOr<Runs> runs = FindRuns(pending, with_terms);
  const bool has_only_span = pending.bytes == 0;
  NotifyListeners(runs.ok() && !has_only_span ? &*runs : nullptr, pending.span);
  PostMatchNext();
}

absl::StatusOr<FilterMatcher::Runs> FilterMatcher::FindRuns(
    const EventBatch& pending, bool with_terms) {
  std::unique_ptr<Snapshot> snapshot;
  const auto open = [&]() -> absl::StatusOr<Snapshot*> {
    if (snapshot == nullptr) {
      DROVER_ASSIGN_OR_RETURN(snapshot, store_.Read());
    }
    return snapshot.get();
  };
  for (const AcceptedBatch& batch : pending.batches) {
    if (with_terms) DROVER_RETURN_IF_ERROR(job_terms_.Add(batch));
  }
  Runs runs;
  for (const EventBatch::Event& event : pending.events) {
    std::span<const FilterTerm> terms;
    if (with_terms) {
      DROVER_ASSIGN_OR_RETURN(terms, job_terms_.Of(event.job, open));
    }
    const bool continues_run =
        !runs.list.empty() &&
        std::ranges::equal(
            terms, std::span(runs.terms).last(runs.list.back().term_count));
    if (!continues_run) {
      runs.list.push_back({.term_count = terms.size()});
      runs.terms.insert(runs.terms.end(), terms.begin(), terms.end());
    }
    runs.list.back().span.Extend({event.id, event.id});
    runs.list.back().states |= StateBit(event.state);
  }
  return runs;
}

void FilterMatcher::NotifyListeners(const Runs* runs, ChangeSpan span) {
  std::vector<FilterGroup*> matched_groups;
  const auto note = [&](FilterGroup& group, const ChangeSpan& matched_span) {
    if (!group.matched_span.first) matched_groups.push_back(&group);
    group.matched_span.Extend(matched_span);
  };
  const auto match =
      [&](FilterTerm key, const Run& run, std::span<const FilterTerm> terms)
          DROVER_REQUIRES(mutex_) {
            const auto candidates = by_key_.find(key);
            if (candidates == by_key_.end()) return;
            for (const auto& group : candidates->second) {
              if (group->first.MayMatch(run.states, terms))
                note(group->second, run.span);
            }
          };

  MutexLock lock(mutex_);
  if (runs == nullptr) {
    for (auto& [filter, group] : groups_) note(group, span);
  } else {
    std::span<const FilterTerm> rest = runs->terms;
    for (const Run& run : runs->list) {
      const std::span<const FilterTerm> terms = rest.first(run.term_count);
      rest = rest.subspan(run.term_count);
      match(FilterTerm(), run, terms);
      for (const FilterTerm term : terms) match(term, run, terms);
    }
  }
  std::vector<std::pair<std::shared_ptr<const OnMatch>, ChangeSpan>>
      notifications;
  for (FilterGroup* group : matched_groups) {
    const ChangeSpan matched_span = std::exchange(group->matched_span, {});
    for (const auto& listener : group->listeners)
      notifications.emplace_back(listener, matched_span);
  }
  lock.unlock();
  for (const auto& [listener, matched_span] : notifications)
    (*listener)(matched_span);
  matched_ = span.last;
}

}  // namespace drover
