#include "server/worker/mailbox.h"

#include <algorithm>
#include <utility>

namespace drover::worker {

void Mailbox::Post(std::function<void()> call) {
  {
    const MutexLock lock(mutex_);
    if (closed_) return;
    calls_.push_back(std::move(call));
  }
  arrived_.notify_one();
}

void Mailbox::NotifyChanged(Entry& entry, Urgency urgency) {
  if (!entry.listed_.exchange(true)) {
    entry.attempt_ = entry.shared_from_this();
    entry.next_ = newest_.load(std::memory_order_relaxed);
    while (!newest_.compare_exchange_weak(entry.next_, &entry)) {
    }
    // Nobody else will empty the list now, and a listed attempt would never be
    // freed.
    if (closed_) TakeChanged();
  }
  const bool urgent = urgency == Urgency::kUrgent;
  if (urgent) urgent_ = true;
  const Reader reader = reader_;
  const bool must_wake =
      reader == Reader::kAsleep || (urgent && reader == Reader::kBatching);
  if (must_wake && reader_.exchange(Reader::kAwake) != Reader::kAwake) {
    // Taking the lock ensures that Wait is not between its check and its sleep.
    mutex_.lock();
    mutex_.unlock();
    arrived_.notify_one();
  }
}

Mailbox::Mail Mailbox::Wait(pool::TimePoint deadline,
                            pool::TimePoint batch_until) {
  const bool batching = std::chrono::steady_clock::now() < batch_until;
  if (batching) deadline = std::min(deadline, batch_until);
  Mail mail;
  {
    MutexLock lock(mutex_);
    arrived_.wait_until(lock, deadline, [&]() DROVER_REQUIRES(mutex_) {
      reader_ = batching ? Reader::kBatching : Reader::kAsleep;
      return !calls_.empty() || urgent_ || (!batching && newest_ != nullptr);
    });
    reader_ = Reader::kAwake;
    mail.calls.swap(calls_);
  }
  if (urgent_.exchange(false) ||
      std::chrono::steady_clock::now() >= batch_until)
    mail.changed = TakeChanged();
  return mail;
}

void Mailbox::Close() {
  std::vector<std::function<void()>> dropped;
  {
    const MutexLock lock(mutex_);
    closed_ = true;
    dropped.swap(calls_);
  }
  TakeChanged();
}

std::vector<std::shared_ptr<Attempt>> Mailbox::TakeChanged() {
  std::vector<std::shared_ptr<Attempt>> changed;
  for (Entry* entry = newest_.exchange(nullptr); entry != nullptr;) {
    changed.push_back(std::move(entry->attempt_));
    // An exchange, unlike a store, makes visible the writes of a thread that
    // found the entry already listed.
    std::exchange(entry, entry->next_)->listed_.exchange(false);
  }
  std::ranges::reverse(changed);
  return changed;
}

}  // namespace drover::worker
