#include "server/master/core/filter_matcher.h"

#include <algorithm>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {
namespace {

constexpr size_t kMaxUnmatchedBytes = 64 * kMiB;

}  // namespace

void FilterMatcher::Add(const CompiledFilter& topic,
                        std::shared_ptr<const Listener> listener) {
  const std::lock_guard lock(mutex_);
  const auto [audience, is_new] = audiences_.try_emplace(topic);
  auto& listeners = audience->second.listeners;
  seats_[listener.get()] = {audience, listeners.size()};
  listeners.push_back(std::move(listener));
  if (!is_new) return;
  // Many topics may share a term, such as their queue, that most jobs have too.
  const auto rarest =
      std::ranges::min_element(topic.terms, {}, [&](FilterTerm term) {
        const auto others = by_key_.find(term);
        return others == by_key_.end() ? 0 : others->second.size();
      });
  if (rarest != topic.terms.end()) audience->second.key = *rarest;
  by_key_[audience->second.key].push_back(audience);
}

void FilterMatcher::Remove(const std::shared_ptr<const Listener>& listener) {
  const std::lock_guard lock(mutex_);
  const auto [audience, place] = seats_.at(listener.get());
  auto& listeners = audience->second.listeners;
  std::swap(listeners[place], listeners.back());
  seats_.at(listeners[place].get()).place = place;
  listeners.pop_back();
  seats_.erase(listener.get());
  if (!listeners.empty()) return;
  const auto others = by_key_.find(audience->second.key);
  std::erase(others->second, audience);
  if (others->second.empty()) by_key_.erase(others);
  audiences_.erase(audience);
}

void FilterMatcher::Publish(std::span<Commit* const> commits) {
  if (const std::lock_guard lock(mutex_); audiences_.empty()) return;
  Digest digest;
  for (const Commit* commit : commits) {
    for (const record::Change& change : commit->changes) {
      if (change.hidden()) continue;
      const ChangeId id(change.id());
      digest.span.Extend({id, id});
      if (!change.has_resource())
        digest.events.push_back({id, JobId(change.job_id()), change.state()});
    }
    for (const AcceptedBatch& batch : commit->batches) {
      digest.batches.push_back({batch.first, batch.time, batch.submission});
      digest.bytes += batch.submission->bytes;
    }
  }
  if (!digest.span.first) return;
  digest.bytes +=
      sizeof(Digest) + digest.events.capacity() * sizeof(Digest::Event);

  std::unique_lock lock(mutex_);
  if (unmatched_bytes_ < kMaxUnmatchedBytes) {
    unmatched_bytes_ += digest.bytes;
    unmatched_.push_back(std::move(digest));
  } else if (unmatched_.back().bytes > 0) {
    unmatched_.push_back({.span = digest.span});
  } else {
    unmatched_.back().span.Extend(digest.span);
  }
  if (std::exchange(matching_, true)) return;
  lock.unlock();
  MatchSoon();
}

void FilterMatcher::MatchSoon() {
  while (!readers_.Post([this] { MatchNext(); }).ok()) {
    std::unique_lock lock(mutex_);
    const ChangeSpan all{unmatched_.front().span.first,
                         unmatched_.back().span.last};
    unmatched_.clear();
    unmatched_bytes_ = 0;
    lock.unlock();
    Tell(nullptr, all);
    lock.lock();
    matching_ = !unmatched_.empty();
    if (!matching_) return;
  }
}

void FilterMatcher::MatchNext() {
  std::unique_lock lock(mutex_);
  const Digest digest = std::move(unmatched_.front());
  unmatched_.pop_front();
  unmatched_bytes_ -= digest.bytes;
  const bool with_terms = by_key_.size() > by_key_.count(FilterTerm());
  lock.unlock();

  // A watch meets the same errors when it reads, and reports them.
  const absl::StatusOr<Runs> runs = FindRuns(digest, with_terms);
  Tell(runs.ok() && digest.bytes > 0 ? &*runs : nullptr, digest.span);

  lock.lock();
  matching_ = !unmatched_.empty();
  if (!matching_) return;
  lock.unlock();
  MatchSoon();
}

absl::StatusOr<FilterMatcher::Runs> FilterMatcher::FindRuns(
    const Digest& digest, bool with_terms) {
  std::unique_ptr<Snapshot> snapshot;
  const auto open = [&]() -> absl::StatusOr<Snapshot*> {
    if (snapshot == nullptr) {
      DROVER_ASSIGN_OR_RETURN(snapshot, store_.Read());
    }
    return snapshot.get();
  };
  for (const AcceptedBatch& batch : digest.batches) {
    if (with_terms) DROVER_RETURN_IF_ERROR(job_terms_.Add(batch));
  }
  Runs runs;
  for (const Digest::Event& event : digest.events) {
    std::span<const FilterTerm> terms;
    if (with_terms) {
      DROVER_ASSIGN_OR_RETURN(terms, job_terms_.Of(event.job, open));
    }
    if (runs.each.empty() ||
        !std::ranges::equal(
            terms, std::span(runs.terms).last(runs.each.back().terms))) {
      runs.each.push_back({.terms = terms.size()});
      runs.terms.insert(runs.terms.end(), terms.begin(), terms.end());
    }
    runs.each.back().span.Extend({event.id, event.id});
    runs.each.back().states |= StateBit(event.state);
  }
  return runs;
}

void FilterMatcher::Tell(const Runs* runs, ChangeSpan span) {
  std::vector<Audience*> concerned;
  const auto note = [&](Audience& audience, const ChangeSpan& news) {
    if (!audience.news.first) concerned.push_back(&audience);
    audience.news.Extend(news);
  };
  const auto match = [&](FilterTerm key, const Run& run,
                         std::span<const FilterTerm> terms) {
    const auto candidates = by_key_.find(key);
    if (candidates == by_key_.end()) return;
    for (const auto& audience : candidates->second) {
      if (audience->first.MayMatch(run.states, terms))
        note(audience->second, run.span);
    }
  };

  std::unique_lock lock(mutex_);
  if (runs == nullptr) {
    for (auto& [topic, audience] : audiences_) note(audience, span);
  } else {
    std::span<const FilterTerm> rest = runs->terms;
    for (const Run& run : runs->each) {
      const std::span<const FilterTerm> terms = rest.first(run.terms);
      rest = rest.subspan(run.terms);
      match(FilterTerm(), run, terms);
      for (const FilterTerm term : terms) match(term, run, terms);
    }
  }
  std::vector<std::pair<std::shared_ptr<const Listener>, ChangeSpan>> notices;
  for (Audience* audience : concerned) {
    const ChangeSpan news = std::exchange(audience->news, {});
    for (const auto& listener : audience->listeners)
      notices.emplace_back(listener, news);
  }
  lock.unlock();
  for (const auto& [listener, news] : notices) (*listener)(news);
  matched_ = span.last;
}

}  // namespace drover
