// A mutex whose use Clang can check. The lint stage runs -Wthread-safety, which
// reports any use of a guarded member without its lock. The classes are
// std::mutex and std::unique_lock with annotations, and work with the standard
// condition variables. absl::Mutex is not used, because ThreadSanitizer cannot
// follow the distribution's build of it.
#pragma once

#include <mutex>

#ifdef __clang__
#define DROVER_THREAD_SAFETY(...) __attribute__((__VA_ARGS__))
#else
#define DROVER_THREAD_SAFETY(...)
#endif

// Marks a member that may be used only while the mutex is held.
#define DROVER_GUARDED_BY(mutex) DROVER_THREAD_SAFETY(guarded_by(mutex))
// Marks a function or lambda whose caller must hold the mutex.
#define DROVER_REQUIRES(...) \
  DROVER_THREAD_SAFETY(requires_capability(__VA_ARGS__))
// Marks a function whose caller must not hold the mutex.
#define DROVER_EXCLUDES(...) DROVER_THREAD_SAFETY(locks_excluded(__VA_ARGS__))
// Marks a function that is called with the mutex held, and unlocks it.
#define DROVER_RELEASES(...) \
  DROVER_THREAD_SAFETY(release_capability(__VA_ARGS__))
// Marks a function that returns with the mutex held.
#define DROVER_ACQUIRES(...) \
  DROVER_THREAD_SAFETY(acquire_capability(__VA_ARGS__))

namespace drover {

class DROVER_THREAD_SAFETY(capability("mutex")) Mutex {
 public:
  void lock() DROVER_ACQUIRES() { mutex_.lock(); }
  void unlock() DROVER_RELEASES() { mutex_.unlock(); }
  bool try_lock() DROVER_THREAD_SAFETY(try_acquire_capability(true)) {
    return mutex_.try_lock();
  }

 private:
  friend class MutexLock;
  std::mutex mutex_;
};

class DROVER_THREAD_SAFETY(scoped_lockable) MutexLock
    : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) DROVER_ACQUIRES(mutex)
      : unique_lock(mutex.mutex_) {}
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() DROVER_RELEASES() = default;

  void lock() DROVER_ACQUIRES() { unique_lock::lock(); }
  void unlock() DROVER_RELEASES() { unique_lock::unlock(); }
};

}  // namespace drover
