// Follows the memory of one command: measures it, holds it to its limit, and
// puts its peak and any OUT_OF_MEMORY failure into its result.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "client/base/mutex.h"
#include "drover/v1/job.pb.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/process/command.h"
#include "server/process/execution.h"
#include "server/process/memory/cgroups.h"
#include "server/process/memory/peak.h"
#include "server/process/memory/tree_memory.h"
#include "server/worker/memory_control.h"
#include "server/worker/memory_guard.h"

namespace drover::worker {

// All that a process needs from the one whose attempt it takes over.
struct MemoryRecord {
  // Why the attempt was stopped. A later release may read these values.
  enum class Stop : int32_t {
    kNone = 0,
    kOverLimit = 1,
    // The guard blamed it for the container's shortage.
    kContainer = 2,
    // The kernel killed it at its limit, or for want of memory outside it.
    kKernelAtLimit = 3,
    kKernelShortage = 4,
  };

  int64_t peak_bytes = 0;
  Stop stop = Stop::kNone;
  int64_t container_limit_bytes = 0;  // Set with kContainer.
  process::MemoryPeak::Seen seen;
};

// Until its first sample, a watch on a command with no limit makes no system
// call and allocates nothing.
class MemoryWatch final : private MemoryGuard::Job {
 public:
  // `kill` must kill the command's tree at once, without blocking. Any thread
  // may call it, more than once. All the references must outlive the watch.
  MemoryWatch(MemoryControl& control, const v1::Assignment& assignment,
              const process::Execution& execution, std::function<void()> kill)
      : control_(control),
        assignment_(assignment),
        execution_(execution),
        kill_(std::move(kill)) {}
  ~MemoryWatch() { LeaveGuard(); }

  // The next three run on the slot's thread.

  // Call this before the command starts. `instance` is that of Hello. Returns
  // the cgroup that the command must start in, or an empty string.
  std::string Begin(std::string_view instance);
  // Call this in place of Begin for a command that an earlier process started.
  // `earlier` is its record, or an empty one if that is lost.
  void TakeOver(std::string_view instance, const MemoryRecord& earlier);
  // Call this once the tree is gone, and `result` says how it ended.
  void End(const process::CommandResult& command, v1::Result& result);

  // The watchdog calls this at every tick. If it returns true, Sample must be
  // called once on a watched thread, or else SkipSample.
  bool SampleIsDue(std::chrono::nanoseconds running_for);
  void Sample();
  void SkipSample() { sampling_ = false; }

  // These two are thread-safe. The first is 0 until there has been a sample.
  int64_t used_bytes() const;
  MemoryRecord record() const;

 private:
  // The watchdog uses this while `sampling_` is false, and Sample while it is
  // true. The times are since the start of the attempt.
  struct Sampler {
    process::TreeMemory tree;
    std::chrono::nanoseconds checked_at{0};
    std::chrono::nanoseconds sampled_at{0};
    bool growing = false;
  };

  int64_t MeasureExcess() override;
  void StopForContainer(int64_t container_limit_bytes,
                        int64_t excess_bytes) override;

  // 0 if there is none.
  int64_t limit() const { return assignment_.size().memory_bytes(); }
  void OpenCgroup(std::string_view instance);
  std::chrono::nanoseconds CheckInterval(std::chrono::nanoseconds age) const;
  std::chrono::nanoseconds IdleInterval(std::chrono::nanoseconds age) const;
  // Only the first reason is kept.
  void NoteStop(MemoryRecord::Stop why) DROVER_REQUIRES(mutex_);
  void LeaveGuard();

  MemoryControl& control_;
  const v1::Assignment& assignment_;
  const process::Execution& execution_;
  const std::function<void()> kill_;

  std::optional<process::JobCgroup> cgroup_;  // For the slot's thread.
  std::unique_ptr<Sampler> sampler_;
  std::atomic<bool> sampling_{false};
  std::atomic<bool> guarded_{false};
  // The cgroup has counted all of the tree's memory, so samples do not decide.
  std::atomic<bool> kernel_enforces_{false};

  mutable Mutex mutex_;
  process::MemorySample latest_ DROVER_GUARDED_BY(mutex_);
  process::MemoryPeak peak_ DROVER_GUARDED_BY(mutex_);
  MemoryRecord record_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::worker
