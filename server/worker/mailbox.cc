#include "server/worker/mailbox.h"

#include <algorithm>
#include <utility>

#include "server/worker/attempt.h"

namespace drover::worker {

void Mailbox::Post(std::function<void()> call) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    calls_.push_back(std::move(call));
  }
  arrived_.notify_one();
}

void Mailbox::Announce(Attempt& attempt, Hook& hook, Urgency urgency) {
  if (!hook.listed_.exchange(true)) {
    hook.attempt_ = attempt.shared_from_this();
    hook.next_ = newest_.load(std::memory_order_relaxed);
    while (!newest_.compare_exchange_weak(hook.next_, &hook)) {
    }
    // A listed attempt and its mailbox would keep each other alive.
    if (closed_) TakeNews();
  }
  const bool urgent = urgency == Urgency::kUrgent;
  if (urgent) urgent_ = true;
  const Reader reader = reader_;
  if ((reader == Reader::kAsleep || (urgent && reader == Reader::kGathering)) &&
      reader_.exchange(Reader::kAwake) != Reader::kAwake) {
    mutex_.lock();  // The reader is now either before its check or waiting.
    mutex_.unlock();
    arrived_.notify_one();
  }
}

Mailbox::Mail Mailbox::Wait(pool::TimePoint deadline,
                            pool::TimePoint gather_until) {
  const bool gathering = std::chrono::steady_clock::now() < gather_until;
  if (gathering) deadline = std::min(deadline, gather_until);
  Mail mail;
  {
    std::unique_lock lock(mutex_);
    arrived_.wait_until(lock, deadline, [&] {
      reader_ = gathering ? Reader::kGathering : Reader::kAsleep;
      return !calls_.empty() || urgent_ || (!gathering && newest_ != nullptr);
    });
    reader_ = Reader::kAwake;
    mail.calls.swap(calls_);
  }
  if (urgent_.exchange(false) ||
      std::chrono::steady_clock::now() >= gather_until)
    mail.news = TakeNews();
  return mail;
}

void Mailbox::Close() {
  std::vector<std::function<void()>> dropped;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    dropped.swap(calls_);
  }
  TakeNews();
}

std::vector<std::shared_ptr<Attempt>> Mailbox::TakeNews() {
  std::vector<std::shared_ptr<Attempt>> news;
  for (Hook* hook = newest_.exchange(nullptr); hook != nullptr;) {
    news.push_back(std::move(hook->attempt_));
    // An exchange, to see what an announcer did that found the hook listed.
    std::exchange(hook, hook->next_)->listed_.exchange(false);
  }
  std::ranges::reverse(news);
  return news;
}

}  // namespace drover::worker
