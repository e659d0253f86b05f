#include "server/master/core/commit_bus.h"

#include <algorithm>

#include "client/base/status_macros.h"
#include "server/master/core/call.h"
#include "server/model/shrink.h"

namespace drover {
namespace {

constexpr size_t kMaxSubscriptions = 100'000;
constexpr size_t kMaxSubscribedIds = 10'000'000;

// A block has 64 jobs, one for each bit of Interest::job_bits.
int64_t BlockOf(JobId job) { return job.value() >> 6; }
uint64_t BitOf(JobId job) { return uint64_t{1} << (job.value() & 63); }

}  // namespace

absl::StatusOr<CommitBus::Subscription*> CommitBus::AddSubscription(
    std::shared_ptr<Subscriber> subscriber, size_t jobs) {
  if (closed_) return ShuttingDown();
  if (subscriptions_.size() >= kMaxSubscriptions ||
      subscribed_ids_ + jobs > kMaxSubscribedIds) {
    return absl::ResourceExhaustedError(
        "the limit is 100,000 open waits and streams, with 10 million job ids "
        "among them");
  }
  auto& subscription = subscriptions_[subscriber.get()];
  subscription = std::make_unique<Subscription>(std::move(subscriber), jobs);
  subscribed_ids_ += jobs;
  return subscription.get();
}

absl::Status CommitBus::Subscribe(std::shared_ptr<Subscriber> subscriber,
                                  const CompiledFilter& filter,
                                  FilterMatcher::OnMatch listener) {
  const MutexLock lock(mutex_);
  DROVER_ASSIGN_OR_RETURN(Subscription * subscription,
                          AddSubscription(std::move(subscriber), /*jobs=*/0));
  subscription->listener =
      std::make_shared<const FilterMatcher::OnMatch>(std::move(listener));
  matcher_.Add(filter, subscription->listener);
  return absl::OkStatus();
}

absl::Status CommitBus::Subscribe(std::shared_ptr<Subscriber> subscriber,
                                  std::span<const JobId> jobs) {
  const MutexLock lock(mutex_);
  DROVER_ASSIGN_OR_RETURN(Subscription * subscription,
                          AddSubscription(std::move(subscriber), jobs.size()));
  if (jobs.empty()) to_everything_.insert(subscription);
  for (auto job = jobs.begin(); job != jobs.end();) {
    const Block block = BlockOf(*job);
    uint64_t bits = 0;
    for (; job != jobs.end() && BlockOf(*job) == block; ++job)
      bits |= BitOf(*job);
    auto& others = by_block_[block];
    subscription->blocks.emplace_back(block, others.size());
    others.push_back({subscription, bits});
  }
  return absl::OkStatus();
}

void CommitBus::Unsubscribe(Subscriber* subscriber) {
  // This is declared first so that the subscriber is destroyed without the
  // lock.
  std::unique_ptr<Subscription> subscription;
  const MutexLock lock(mutex_);
  const auto entry = subscriptions_.extract(subscriber);
  if (entry.empty()) return;
  subscription = std::move(entry.mapped());
  subscribed_ids_ -= subscription->job_count;
  to_everything_.erase(subscription.get());
  if (subscription->listener) matcher_.Remove(subscription->listener);
  // In each block's list, the last entry moves into the gap, and its
  // subscription learns the new index.
  for (const auto& [block, index] : subscription->blocks) {
    const auto others = by_block_.find(block);
    others->second[index] = others->second.back();
    auto& moved = others->second[index].subscription->blocks;
    std::ranges::lower_bound(moved, std::pair(block, size_t{0}))->second =
        index;
    others->second.pop_back();
    if (others->second.empty()) by_block_.erase(others);
  }
  ShrinkIfSparse(by_block_);
}

bool CommitBus::IsAwaited(JobId job) {
  const MutexLock lock(mutex_);
  const auto block = by_block_.find(BlockOf(job));
  return block != by_block_.end() &&
         std::ranges::any_of(block->second, [job](const Interest& interest) {
           return (interest.job_bits & BitOf(job)) != 0;
         });
}

void CommitBus::Publish(std::span<Commit* const> commits, ChangeId last) {
  struct Notification {
    Subscription* subscription;
    std::shared_ptr<Subscriber> subscriber;
    std::vector<const record::Change*> events;
  };
  matcher_.Publish(commits);
  std::vector<Notification> notifications;
  const auto notification_for =
      [&](Subscription* subscription) -> Notification& {
    if (subscription->notification == 0) {
      notifications.push_back({subscription, subscription->subscriber});
      subscription->notification = notifications.size();
    }
    return notifications[subscription->notification - 1];
  };
  // `event` is null for new output.
  const auto note_change =
      [&](JobId job, const record::Change* event) DROVER_REQUIRES(mutex_) {
        const auto interested = by_block_.find(BlockOf(job));
        if (interested == by_block_.end()) return;
        for (const auto& [subscription, job_bits] : interested->second) {
          if ((job_bits & BitOf(job)) == 0) continue;
          Notification& notification = notification_for(subscription);
          if (event != nullptr) notification.events.push_back(event);
        }
      };
  {
    const MutexLock lock(mutex_);
    if (last != published())
      std::ranges::for_each(to_everything_, notification_for);
    for (const Commit* commit : commits) {
      for (const record::Change& change : commit->changes) {
        if (!change.hidden()) note_change(JobId(change.job_id()), &change);
      }
      for (const OutputChunk& chunk : commit->output)
        note_change(chunk.key.job, /*event=*/nullptr);
    }
    for (const Notification& notification : notifications)
      notification.subscription->notification = 0;
  }
  for (const Notification& notification : notifications)
    notification.subscriber->Notify(notification.events);
  published_ = last;
}

void CommitBus::SkipTo(ChangeId last) {
  if (last != published())
    AbortAll(absl::UnavailableError("the server has reloaded its store"));
  published_ = last;
}

void CommitBus::Close() {
  {
    const MutexLock lock(mutex_);
    closed_ = true;
  }
  AbortAll(ShuttingDown());
}

void CommitBus::AbortAll(const absl::Status& reason) {
  std::vector<std::shared_ptr<Subscriber>> subscribers;
  {
    const MutexLock lock(mutex_);
    for (const auto& [key, subscription] : subscriptions_)
      subscribers.push_back(subscription->subscriber);
  }
  for (const auto& subscriber : subscribers) subscriber->Abort(reason);
}

}  // namespace drover
