// Counts the calls that are using the store on their caller's thread, so that
// the master can wait for them before it stops.
#pragma once

#include <condition_variable>
#include <memory>

#include "client/base/mutex.h"

namespace drover {

// Thread-safe. A thread that holds an Entry may call Enter again.
class ActiveCalls {
 private:
  struct EntryDeleter {
    void operator()(ActiveCalls* calls) const {
      const MutexLock lock(calls->mutex_);
      if (--calls->active_ == 0) calls->emptied_.notify_all();
    }
  };

 public:
  // A call counts as active for as long as it holds an Entry.
  using Entry = std::unique_ptr<ActiveCalls, EntryDeleter>;

  // Returns null after Close.
  Entry Enter() {
    const MutexLock lock(mutex_);
    if (closed_) return nullptr;
    ++active_;
    return Entry(this);
  }

  // Refuses new calls, and waits for the active ones to end.
  void Close() {
    MutexLock lock(mutex_);
    closed_ = true;
    while (active_ > 0) emptied_.wait(lock);
  }

 private:
  Mutex mutex_;
  std::condition_variable emptied_;
  int active_ DROVER_GUARDED_BY(mutex_) = 0;
  bool closed_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
