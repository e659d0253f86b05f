// Tells waits, watches and output readers of commits, once they are durable.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "server/master/core/filter_matcher.h"
#include "server/model/commit.h"

namespace drover {

// Both calls come under no lock, must not block, and may come just after
// Unsubscribe.
class Subscriber {
 public:
  virtual ~Subscriber() = default;

  // The events of its jobs, in order. There are none for a subscriber to
  // everything, or when its jobs only have new output.
  virtual void Notify(std::span<const record::Change* const> events) = 0;

  // The feed cannot go on. The subscriber must unsubscribe.
  virtual void Abort(const absl::Status& reason) = 0;
};

// Thread-safe, but for one publisher at a time.
class CommitBus {
 public:
  // `readers` must have stopped before this is destroyed.
  CommitBus(Store& store, Executor& readers) : matcher_(store, readers) {}

  // To these jobs, which must be sorted and distinct, or with none to
  // everything. The subscriber is notified of each commit that a snapshot taken
  // after this call lacks, and perhaps of some that it has.
  absl::Status Subscribe(std::shared_ptr<Subscriber> subscriber,
                         std::span<const JobId> jobs);
  // The same for the events of a topic, of which `listener` is told in place of
  // the subscriber.
  absl::Status Subscribe(std::shared_ptr<Subscriber> subscriber,
                         const CompiledFilter& filter,
                         FilterMatcher::Listener listener);
  void Unsubscribe(Subscriber* subscriber);

  // Whether a subscriber has named the job.
  bool IsAwaited(JobId job);

  void Publish(std::span<Commit* const> commits, ChangeId last);

  // Subscribers have been notified of all changes up to this one.
  ChangeId published() const { return published_; }
  // The same for the listeners to topics.
  ChangeId matched() const { return matcher_.matched(); }

  // Takes `last` as published. If that skips any change, aborts every
  // subscriber.
  void SkipTo(ChangeId last);

  // Aborts every subscriber, and refuses new ones.
  void Close();

 private:
  // Jobs are filed 64 consecutive ids at a time, as most come in runs.
  using Block = int64_t;

  struct Subscription {
    std::shared_ptr<Subscriber> subscriber;
    size_t jobs = 0;
    // In order, each with this one's place in its list in `by_block_`.
    std::vector<std::pair<Block, size_t>> blocks;
    // Its place among the notices of the Publish under way, plus one.
    size_t notification = 0;
    std::shared_ptr<const FilterMatcher::Listener> listener;
  };

  struct Interest {
    Subscription* subscription;
    // A bit for each job of the block.
    uint64_t jobs;
  };

  // Needs mutex_.
  absl::StatusOr<Subscription*> AddSubscription(
      std::shared_ptr<Subscriber> subscriber, size_t jobs);
  void AbortAll(const absl::Status& reason);

  FilterMatcher matcher_;
  std::atomic<ChangeId> published_;
  std::mutex mutex_;
  // All guarded by mutex_.
  bool closed_ = false;
  absl::flat_hash_map<Subscriber*, std::unique_ptr<Subscription>>
      subscriptions_;
  absl::flat_hash_map<Block, absl::InlinedVector<Interest, 1>> by_block_;
  absl::flat_hash_set<Subscription*> to_everything_;
  size_t subscribed_ids_ = 0;
};

}  // namespace drover
