// Measures the memory that a command's processes use together. A page that
// several of them share counts once. resident.h says what counts as used.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/process/diagnose/tree.h"
#include "server/process/memory/resident.h"

namespace drover::process {

struct MemorySample {
  // The tree uses at least this much, so a job may be killed for it.
  int64_t proven_bytes = 0;
  // The best estimate. It is above `proven_bytes` if shared pages were divided
  // by an earlier sample and not by this one.
  int64_t used_bytes = 0;
  // The plain sum, which counts a shared page once for each process.
  int64_t resident_bytes = 0;
  // The most that any one process has of mapped files.
  int64_t mapped_file_bytes = 0;
  // The page faults so far of the live processes and of those that they reaped.
  int64_t page_faults = 0;
};

// A sample reads three small files for each process that has run since the last
// one. Only if processes may share many pages, as after a fork, does it also
// ask the kernel to divide those among them. That is slow, so it is done only
// as often as takes a tenth of a core. One thread at a time may use this.
class TreeMemory {
 public:
  // Measures the descendants of `helper`. The caller needs to know soon if they
  // use more than `threshold_bytes`. This can hang.
  MemorySample Sample(pid_t helper, int64_t threshold_bytes);

  // Returns the CPU time that the known processes have used since the last
  // sample. Without any, their memory cannot have grown. Returns nullopt if a
  // sample is needed anyway, as when one of them has gone. This costs one
  // system call for each process, and cannot hang.
  std::optional<std::chrono::nanoseconds> CpuSinceSample() const;

  size_t size() const { return processes_.size(); }
  // The CPU time that the last sample took, apart from dividing shared pages.
  std::chrono::nanoseconds cost() const { return cost_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Process {
    clockid_t clock = 0;
    std::chrono::nanoseconds cpu{0};
    uint64_t start_ticks = 0;
    pid_t parent = 0;
    // It has not called exec since its fork, so it may share anonymous pages.
    bool forked = false;
    int64_t page_faults = 0;
    // A folder in /proc that shows its memory. Empty until it has been read.
    std::string folder;
    Resident resident;
    std::vector<pid_t> children;
  };

  // The last time that shared pages were divided.
  struct Division {
    MemorySample sample;
    Clock::time_point time;
    std::chrono::nanoseconds cost{0};
  };

  // Brings `processes_` up to date.
  void Walk(pid_t helper);
  // Returns false if the process has gone, or is not part of the tree.
  bool Update(pid_t pid, pid_t helper, Process& process, ChildFinder& finder);
  // Adds up `processes_`, proving only what cannot be shared.
  MemorySample AddUp() const;
  // Improves `sample` by dividing shared pages, or from the last division.
  void AllowForSharing(MemorySample& sample, int64_t threshold_bytes);
  int64_t DivideSharedPages() const;
  // Whether it runs in its parent's memory, as between vfork and exec.
  bool BorrowsMemory(pid_t pid, const Process& process) const;

  std::map<pid_t, Process> processes_;
  std::chrono::nanoseconds cost_{0};
  Division division_;
  // The tree may be over the threshold, but a division has had to wait.
  bool division_wanted_ = false;
};

}  // namespace drover::process
