// Keeps a worker within the memory limit of its container or unit. At that
// limit the kernel may kill every process in it, so the guard stops the job to
// blame a little earlier.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "client/base/mutex.h"
#include "server/process/memory/container.h"

namespace drover::worker {

// The guard has a thread, which starts when there is first both a limit and a
// job, and sleeps whenever there is not. It looks at the container more often
// the less is free there. Nothing that it reads can hang. Thread-safe.
class MemoryGuard {
 public:
  // A running command. These are called with the guard's lock held.
  class Job {
   public:
    // Returns how much more it uses right now than it has asked for.
    virtual int64_t MeasureExcess() = 0;
    // `excess_bytes` is what MeasureExcess has just returned.
    virtual void StopForContainer(int64_t container_limit_bytes,
                                  int64_t excess_bytes) = 0;

   protected:
    ~Job() = default;
  };

  explicit MemoryGuard(process::CgroupFiles files = {})
      : files_(std::move(files)) {}
  ~MemoryGuard();

  // A job must be removed before it is destroyed.
  void Add(Job& job);
  void Remove(Job& job);

  // Reads the container's limit, which can change, unless that was just done.
  void RefreshLimit();

 private:
  using Clock = std::chrono::steady_clock;

  // What is known of a job that the guard has stopped.
  struct Stopped {
    Clock::time_point time;
    int64_t bytes = 0;
  };

  void WakeIfNeeded() DROVER_REQUIRES(mutex_);
  void Run();
  // Looks at the container once, and returns how long to wait until the next.
  Clock::duration Check(const process::Container& container)
      DROVER_REQUIRES(mutex_);
  // The memory of the jobs that have just been stopped and are not yet gone.
  int64_t BytesBeingFreed(Clock::time_point now) const DROVER_REQUIRES(mutex_);
  // Returns false if no job is to blame.
  bool StopJobToBlame(const process::Container& container)
      DROVER_REQUIRES(mutex_);

  const process::CgroupFiles files_;
  std::atomic<Clock::time_point> limit_read_at_{Clock::time_point::min()};

  Mutex mutex_;
  std::condition_variable wake_;
  std::optional<process::Container> container_ DROVER_GUARDED_BY(mutex_);
  std::map<Job*, std::optional<Stopped>> jobs_ DROVER_GUARDED_BY(mutex_);
  bool idle_ DROVER_GUARDED_BY(mutex_) = true;
  bool closing_ DROVER_GUARDED_BY(mutex_) = false;

  struct Look {
    Clock::time_point time;
    int64_t free_bytes = 0;
  };
  // Only the guard's thread uses these two.
  Look last_look_;
  // The last time that memory was short and no job was to blame.
  std::optional<Look> blameless_;

  std::thread thread_;
};

}  // namespace drover::worker
