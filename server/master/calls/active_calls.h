// Keeps the master from stopping under a call that is using its store.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

namespace drover {

// Thread-safe. A thread that is inside may enter again.
class ActiveCalls {
 private:
  struct Leave {
    void operator()(ActiveCalls* calls) const {
      const std::lock_guard lock(calls->mutex_);
      if (--calls->active_ == 0) calls->emptied_.notify_all();
    }
  };

 public:
  // Its holder is inside. It is null if the gate is closed.
  using Entry = std::unique_ptr<ActiveCalls, Leave>;

  Entry Enter() {
    const std::lock_guard lock(mutex_);
    if (closed_) return nullptr;
    ++active_;
    return Entry(this);
  }

  // Lets no more in, and waits for those that are inside to leave.
  void Close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    emptied_.wait(lock, [this] { return active_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  int active_ = 0;       // Guarded by mutex_.
  bool closed_ = false;  // Guarded by mutex_.
};

}  // namespace drover
