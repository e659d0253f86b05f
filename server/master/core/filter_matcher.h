// Finds the filters that new events may meet. It looks at each event once,
// however many filters there are.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/master/core/compiled_filter.h"
#include "server/master/core/executor.h"
#include "server/model/commit.h"
#include "server/store/store.h"

namespace drover {

// The changes from `first` to `last`, both included. Empty without `first`.
struct ChangeSpan {
  void Extend(const ChangeSpan& later) {
    if (!first) first = later.first;
    if (later.last) last = later.last;
  }

  ChangeId first;
  ChangeId last;
};

// Queues and labels are in the store, so the matching is done on a reader, one
// commit after another. When it cannot tell, it tells every listener.
// Thread-safe, but for one publisher at a time.
class FilterMatcher {
 public:
  // Is given, in order, spans that cover all of the events of its topic. It is
  // called under no lock, must not block, and may be called just after Remove.
  using Listener = std::function<void(ChangeSpan)>;

  FilterMatcher(Store& store, Executor& readers)
      : store_(store), readers_(readers) {}

  // The listener hears of each commit that a snapshot taken after this call
  // lacks.
  void Add(const CompiledFilter& filter,
           std::shared_ptr<const Listener> listener);
  void Remove(const std::shared_ptr<const Listener>& listener);

  void Publish(std::span<Commit* const> commits);

  // Listeners have heard of all of their events up to this change.
  ChangeId matched() const { return matched_; }

 private:
  // What is needed of one Publish.
  struct EventBatch {
    struct Event {
      ChangeId id;
      JobId job;
      v1::Job::State state;
    };

    ChangeSpan span;
    // None if they were dropped to save memory.
    std::vector<Event> events;
    std::vector<AcceptedBatch> batches;
    size_t bytes = 0;
  };

  // Consecutive events whose jobs have the same terms.
  struct Run {
    ChangeSpan span;
    uint32_t states = 0;
    size_t terms = 0;
  };

  struct Runs {
    std::vector<Run> runs;
    // Those of each run in turn.
    std::vector<FilterTerm> terms;
  };

  // The listeners to one topic.
  struct FilterGroup {
    std::vector<std::shared_ptr<const Listener>> listeners;
    // The one of its terms that it is found by. None if it has none.
    FilterTerm key;
    // From the commit that is being matched.
    ChangeSpan matched_span;
  };
  using FilterGroups = std::map<CompiledFilter, FilterGroup>;

  struct ListenerPosition {
    FilterGroups::iterator group;
    size_t index = 0;
  };

  void PostMatchNext();
  void MatchNext();
  absl::StatusOr<Runs> FindRuns(const EventBatch& pending, bool with_terms);
  // Without `runs`, everyone is told of the whole span.
  void NotifyListeners(const Runs* runs, ChangeSpan span);

  Store& store_;
  Executor& readers_;
  std::atomic<ChangeId> matched_;
  // For the one MatchNext that runs at a time.
  JobTerms job_terms_;

  std::mutex mutex_;
  // All guarded by mutex_.
  FilterGroups groups_;
  absl::flat_hash_map<const Listener*, ListenerPosition> positions_;
  absl::flat_hash_map<FilterTerm, std::vector<FilterGroups::iterator>> by_key_;
  std::deque<EventBatch> unmatched_;
  size_t unmatched_bytes_ = 0;
  // A MatchNext is posted or running.
  bool matching_ = false;
};

}  // namespace drover
