// The Mailbox is how every other thread reaches the dispatcher thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <vector>

#include "client/base/mutex.h"
#include "drover/pool/task.h"

namespace drover::worker {

class Attempt;

// Holds calls for the dispatcher thread to run, and a list of the attempts that
// have changed. It can outlive the dispatcher; after Close it drops whatever it
// is given. Thread-safe, but only one thread at a time calls Wait or Close.
class Mailbox {
 public:
  // The base class that lets an Attempt be linked into the list of changed
  // attempts without an allocation.
  class Entry : public std::enable_shared_from_this<Attempt> {
    friend class Mailbox;
    std::atomic<bool> listed_{false};
    Entry* next_ = nullptr;
    // Keeps the attempt alive while it is listed.
    std::shared_ptr<Attempt> attempt_;
  };

  enum class Urgency { kCanWait, kUrgent };

  struct Mail {
    std::vector<std::function<void()>> calls;
    std::vector<std::shared_ptr<Attempt>> changed;  // Oldest first.
  };

  void Post(std::function<void()> call);

  // Lists the attempt as changed. Lock-free unless it wakes the dispatcher.
  void NotifyChanged(Entry& entry, Urgency urgency);

  // Lets the next `count` ends of attempts wait for a batch. Later ones are
  // urgent.
  void SetEndsThatCanWait(int count) {
    ends_that_can_wait_.store(count, std::memory_order_relaxed);
  }
  Urgency UrgencyOfNextEnd() {
    return ends_that_can_wait_.fetch_sub(1, std::memory_order_relaxed) > 0
               ? Urgency::kCanWait
               : Urgency::kUrgent;
  }

  // Waits for mail or for `deadline`. Until `batch_until`, changes that can
  // wait neither wake the caller nor are returned, so that they arrive in
  // batches.
  Mail Wait(pool::TimePoint deadline, pool::TimePoint batch_until);

  void Close();

 private:
  // What the thread that calls Wait is doing. kBatching is a sleep that only
  // calls and urgent changes end.
  enum class Reader { kAwake, kBatching, kAsleep };

  std::vector<std::shared_ptr<Attempt>> TakeChanged();

  // The head of the list of changed attempts.
  std::atomic<Entry*> newest_{nullptr};
  std::atomic<bool> urgent_{false};
  std::atomic<int> ends_that_can_wait_{0};
  std::atomic<Reader> reader_{Reader::kAwake};
  std::atomic<bool> closed_{false};  // Written only under mutex_.
  Mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::function<void()>> calls_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
