// Notifies waits, watches and output streams of each commit once it is durable.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "client/base/mutex.h"
#include "server/master/core/filter_matcher.h"
#include "server/model/commit.h"

namespace drover {

// Receives notifications from the commit bus. Both methods are called under no
// lock, must not block, and may still be called just after Unsubscribe.
class Subscriber {
 public:
  virtual ~Subscriber() = default;

  // Gives the new events of the subscribed jobs, in order. An empty list means
  // that the subscriber should read the store again. That is sent for new
  // output, and is all that a subscriber to all jobs gets.
  virtual void Notify(std::span<const record::Change* const> events) = 0;

  // Says that no more notifications will come. The subscriber must unsubscribe.
  virtual void Abort(const absl::Status& reason) = 0;
};

// Thread-safe, except that only one thread at a time may call Publish or
// SkipTo.
class CommitBus {
 public:
  // `readers` must have stopped before this is destroyed.
  CommitBus(Store& store, Executor& readers) : matcher_(store, readers) {}

  // Subscribes to `jobs`, which must be sorted and distinct, or to all jobs if
  // the list is empty. The subscriber is notified of every commit that is
  // missing from a snapshot taken after this call, and possibly of some that
  // are in it.
  absl::Status Subscribe(std::shared_ptr<Subscriber> subscriber,
                         std::span<const JobId> jobs);
  // Subscribes to the events that may match a filter, with the same guarantee.
  // Notifications go to `listener`, and `subscriber` only gets Abort.
  absl::Status Subscribe(std::shared_ptr<Subscriber> subscriber,
                         const CompiledFilter& filter,
                         FilterMatcher::OnMatch listener);
  void Unsubscribe(Subscriber* subscriber);

  // Whether anyone has subscribed to this job by its id.
  bool IsAwaited(JobId job);

  // Notifies the subscribers of durable commits, whose last change is `last`.
  void Publish(std::span<Commit* const> commits, ChangeId last);

  // Subscribers have been notified of all changes up to this one.
  ChangeId published() const { return published_; }
  // The listeners of filters have been notified of their events up to this
  // change.
  ChangeId matched() const { return matcher_.matched(); }

  // Continues from `last` after a recovery. If the store has changes that were
  // never published, every subscriber is aborted, because it has missed them.
  void SkipTo(ChangeId last);

  // Aborts every subscriber, and refuses new ones.
  void Close();

 private:
  // Subscriptions are indexed by blocks of 64 consecutive job ids, because the
  // ids of most subscriptions are consecutive.
  using Block = int64_t;

  struct Subscription {
    std::shared_ptr<Subscriber> subscriber;
    size_t job_count = 0;
    // The blocks of its jobs, sorted. Each comes with the index of this
    // subscription in that block's list in `by_block_`.
    std::vector<std::pair<Block, size_t>> blocks;
    // During Publish, the index of its notification plus one, and otherwise 0.
    size_t notification = 0;
    // Null unless this is a subscription to a filter.
    std::shared_ptr<const FilterMatcher::OnMatch> listener;
  };

  // The jobs that one subscription names within one block.
  struct Interest {
    Subscription* subscription;
    uint64_t job_bits;
  };

  absl::StatusOr<Subscription*> AddSubscription(
      std::shared_ptr<Subscriber> subscriber, size_t jobs)
      DROVER_REQUIRES(mutex_);
  void AbortAll(const absl::Status& reason);

  FilterMatcher matcher_;
  std::atomic<ChangeId> published_;
  Mutex mutex_;
  bool closed_ DROVER_GUARDED_BY(mutex_) = false;
  absl::flat_hash_map<Subscriber*, std::unique_ptr<Subscription>> subscriptions_
      DROVER_GUARDED_BY(mutex_);
  absl::flat_hash_map<Block, absl::InlinedVector<Interest, 1>> by_block_
      DROVER_GUARDED_BY(mutex_);
  absl::flat_hash_set<Subscription*> to_everything_ DROVER_GUARDED_BY(mutex_);
  size_t subscribed_ids_ DROVER_GUARDED_BY(mutex_) = 0;
};

}  // namespace drover
