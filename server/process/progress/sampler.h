// Samplers measure the Activity of a process tree or of one thread. They hold
// no descriptor and never touch the job's files. They do read /proc, which can
// block. One thread at a time may use a sampler.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/process/diagnose/tree.h"
#include "server/process/progress/activity.h"
#include "server/process/progress/descriptors.h"
#include "server/process/progress/thread_tracker.h"
#include "server/process/progress/traffic.h"

namespace drover::process {

// What a job was waiting for at its last sample.
struct Waits {
  // Set if the job does nothing but sleep.
  std::optional<Sleep> sleep;
  // The job's own processes, any of which may be waiting for a file lock.
  std::vector<pid_t> processes;
  std::vector<TcpSocket> tcp_sockets;
  // The inodes at the other ends of the Unix sockets that it waits on.
  std::vector<uint64_t> unix_peers;
};

class Sampler {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Sampler() = default;

  // Returns the activity since the last call, apart from `output`. The first
  // call only takes a baseline, and its result means nothing.
  virtual Activity Sample() = 0;
  virtual Waits waits() const = 0;
};

// Measures a tree, including processes that started and ended between two
// samples. A process that has not run since the last sample costs two system
// calls, and an idle thread of a process that has run costs one read.
class TreeSampler final : public Sampler {
 public:
  enum class Scope {
    // The root is a helper, so only its descendants are measured.
    kBelowHelper,
    kRootAndDescendants,
    kRootAlone,
  };

  TreeSampler(pid_t root, Scope scope) : root_(root), scope_(scope) {}

  Activity Sample() override;
  Waits waits() const override;

 private:
  struct Thread {
    ThreadTracker tracker;
    std::vector<pid_t> children;
  };

  struct Process {
    uint64_t start_ticks = 0;
    // When a sample first saw it. This is not set for those of the baseline.
    std::optional<Clock::time_point> appeared;
    std::chrono::nanoseconds cpu{0};
    // The CPU time of the children that it has reaped.
    std::chrono::nanoseconds reaped_cpu{0};
    // These two include its ended threads and the children that it has reaped.
    int64_t page_faults = 0;
    IoCounts io;
    bool runnable = false;
    Descriptors descriptors;
    std::map<pid_t, Thread> threads;
  };

  // Brings `processes_` up to date.
  void Walk();
  // Reads the process's counters anew. Returns false if it has gone.
  bool UpdateProcess(pid_t pid, Process& process, ChildFinder& finder);
  void UpdateThreads(pid_t pid, const std::vector<pid_t>& tids,
                     Process& process, ChildFinder& finder);
  void AddTotals(const Process& process, int sign);
  void AddThread(pid_t pid, const Process& process, const ThreadTracker& thread,
                 const ThreadActivity& done);
  bool IsShortLived(const Process& process) const;
  bool IsHelper(pid_t pid) const {
    return pid == root_ && scope_ == Scope::kBelowHelper;
  }

  const pid_t root_;
  const Scope scope_;
  std::optional<Clock::time_point> sampled_at_;
  // A helper is among these too, since it reaps the orphans.
  std::map<pid_t, Process> processes_;
  TcpTraffic traffic_;
  // The result of the sample that is being taken.
  Activity activity_;
};

// Measures one thread of this process.
class ThreadSampler final : public Sampler {
 public:
  // `tid` is what gettid() gives on that thread.
  explicit ThreadSampler(pid_t tid) : tid_(tid) {}

  Activity Sample() override;
  Waits waits() const override;

 private:
  const pid_t tid_;
  Clock::time_point sampled_at_ = Clock::now();
  ThreadTracker tracker_;
  // All threads share the process's descriptors, so this thread is credited
  // only with those that it was last seen waiting on.
  Descriptors descriptors_;
  TcpTraffic traffic_;
};

}  // namespace drover::process
