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

// How every other thread reaches the dispatcher's. It outlives the dispatcher,
// and then drops what it is given. Thread-safe; one thread calls Wait and
// Close.
class Mailbox {
 public:
  // An attempt's place in the list of those with news.
  class Entry : public std::enable_shared_from_this<Attempt> {
    friend class Mailbox;
    std::atomic<bool> listed_{false};
    Entry* next_ = nullptr;
    std::shared_ptr<Attempt> attempt_;
  };

  enum class Urgency { kCanWait, kUrgent };

  struct Mail {
    std::vector<std::function<void()>> calls;
    std::vector<std::shared_ptr<Attempt>> changed;  // Oldest first.
  };

  // Has the dispatcher's thread run `call`.
  void Post(std::function<void()> call);

  // Says that `attempt` has changed. Lock-free unless it wakes the dispatcher.
  void NotifyChanged(Entry& entry, Urgency urgency);

  // An attempt's end is urgent unless this many more may wait.
  void SetEndsThatCanWait(int count) {
    ends_that_can_wait_.store(count, std::memory_order_relaxed);
  }
  Urgency UrgencyOfNextEnd() {
    return ends_that_can_wait_.fetch_sub(1, std::memory_order_relaxed) > 0
               ? Urgency::kCanWait
               : Urgency::kUrgent;
  }

  // Waits for mail or `deadline`. Before `batch_until`, news that can wait
  // neither ends the wait nor is given, so that it comes in batches.
  Mail Wait(pool::TimePoint deadline, pool::TimePoint batch_until);

  void Close();

 private:
  enum class Reader { kAwake, kBatching, kAsleep };

  std::vector<std::shared_ptr<Attempt>> TakeChanged();

  std::atomic<Entry*> newest_{nullptr};
  std::atomic<bool> urgent_{false};
  std::atomic<int> ends_that_can_wait_{0};
  std::atomic<Reader> reader_{Reader::kAwake};
  std::atomic<bool> closed_{false};  // Set under mutex_.
  Mutex mutex_;
  std::condition_variable arrived_;
  std::vector<std::function<void()>> calls_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
