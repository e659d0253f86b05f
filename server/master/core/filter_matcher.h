// Matches new events against the filters of all watches, so that a commit wakes
// only the watches that it may concern. Each event is examined once, however
// many filters there are.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/base/mutex.h"
#include "server/master/core/compiled_filter.h"
#include "server/master/core/executor.h"
#include "server/model/commit.h"
#include "server/store/store.h"

namespace drover {

// The changes from `first` to `last` inclusive. The span is empty if `first` is
// unset.
struct ChangeSpan {
  void Extend(const ChangeSpan& later) {
    if (!first) first = later.first;
    if (later.last) last = later.last;
  }

  ChangeId first;
  ChangeId last;
};

// A job's queue and labels may have to be read from the store, so the matching
// runs on a reader thread, one commit after another. If it fails or falls too
// far behind, every listener is notified. Thread-safe, except that only one
// thread at a time may call Publish.
class FilterMatcher {
 public:
  // A listener is called, in order, with spans that cover every event that
  // matches its filter. It is called under no lock, must not block, and may
  // still be called just after Remove.
  using OnMatch = std::function<void(ChangeSpan)>;

  FilterMatcher(Store& store, Executor& readers)
      : store_(store), readers_(readers) {}

  // The listener is notified of the matching events of every commit that is
  // missing from a snapshot taken after this call.
  void Add(const CompiledFilter& filter,
           std::shared_ptr<const OnMatch> listener);
  void Remove(const std::shared_ptr<const OnMatch>& listener);

  // Queues the events of durable commits for matching.
  void Publish(std::span<Commit* const> commits);

  // Listeners have been notified of all their events up to this change.
  ChangeId matched() const { return matched_; }

 private:
  // The events of one Publish, waiting to be matched.
  struct EventBatch {
    struct Event {
      ChangeId id;
      JobId job;
      v1::Job::State state;
    };

    ChangeSpan span;
    // If too much is waiting, only `span` is kept, and `bytes` is 0.
    std::vector<Event> events;
    std::vector<AcceptedBatch> batches;
    size_t bytes = 0;
  };

  // Consecutive events whose jobs have the same terms.
  struct Run {
    ChangeSpan span;
    uint32_t states = 0;
    size_t term_count = 0;
  };

  struct Runs {
    std::vector<Run> list;
    // The terms of all the runs, concatenated.
    std::vector<FilterTerm> terms;
  };

  // The listeners that have the same filter.
  struct FilterGroup {
    std::vector<std::shared_ptr<const OnMatch>> listeners;
    // The term of the filter under which `by_key_` lists this group. It is
    // unset if the filter has no terms.
    FilterTerm key;
    // During NotifyListeners, this covers the events that have matched so far.
    ChangeSpan matched_span;
  };
  using FilterGroups = std::map<CompiledFilter, FilterGroup>;

  struct ListenerPosition {
    FilterGroups::iterator group;
    size_t index = 0;
  };

  // Posts MatchNext if any events wait. If the readers refuse it, this notifies
  // every listener of all those events instead.
  void PostMatchNext();
  void MatchNext();
  // `with_terms` is false if no filter has terms, so that none need be looked
  // up.
  absl::StatusOr<Runs> FindRuns(const EventBatch& pending, bool with_terms);
  // Notifies the listeners whose filters may match one of the runs. If `runs`
  // is null, every listener is notified of the whole span.
  void NotifyListeners(const Runs* runs, ChangeSpan span);

  Store& store_;
  Executor& readers_;
  std::atomic<ChangeId> matched_;
  // Only MatchNext uses this, and it never runs twice at once.
  JobTerms job_terms_;

  Mutex mutex_;
  FilterGroups groups_ DROVER_GUARDED_BY(mutex_);
  absl::flat_hash_map<const OnMatch*, ListenerPosition> positions_
      DROVER_GUARDED_BY(mutex_);
  absl::flat_hash_map<FilterTerm, std::vector<FilterGroups::iterator>> by_key_
      DROVER_GUARDED_BY(mutex_);
  std::deque<EventBatch> unmatched_ DROVER_GUARDED_BY(mutex_);
  size_t unmatched_bytes_ DROVER_GUARDED_BY(mutex_) = 0;
  // Whether MatchNext is posted or running.
  bool matching_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
