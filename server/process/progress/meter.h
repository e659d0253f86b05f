// Meters tell whether a command or a handler's thread has made progress since
// the previous sample, from its file and network I/O and its CPU use.
// activity.h has the rules. The caller accounts for output and heartbeats.
//
// Creating a meter costs nothing, and it holds no descriptor. A sample takes 20
// to 300 microseconds and never touches the job's files. It does read /proc,
// which can block, so never sample on the watchdog's thread. Any interval from
// 20 ms to hours works, but sample at least four times within a stall
// threshold. The first sample has no baseline and reports progress, and so does
// one that cannot read /proc because descriptors have run out. One thread at a
// time may use a meter.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <set>

#include "server/process/execution.h"
#include "server/process/progress/activity.h"
#include "server/process/progress/traffic.h"

namespace drover::process {

// Measures one command's whole tree, including processes that started and ended
// between two samples.
class TreeMeter {
 public:
  TreeMeter();
  ~TreeMeter();

  // Takes a sample. Pass the same execution every time. Returns false while the
  // command has no tree, which is before and after Run. Those calls do not
  // count as the first sample.
  bool MadeProgress(const Execution& execution);

 private:
  class History;
  std::unique_ptr<History> history_;
};

// Measures one thread of this process. Use a new meter for each attempt.
class ThreadMeter {
 public:
  // `tid` is what gettid() gives on that thread.
  explicit ThreadMeter(pid_t tid) : tid_(tid) {}

  // Takes a sample. Returns false once the thread has exited.
  bool MadeProgress();

 private:
  const pid_t tid_;
  std::chrono::steady_clock::time_point last_sample_;
  std::optional<ThreadCounts> counts_;
  // All threads share the process's sockets, so this thread is credited only
  // with those that it was last seen waiting on.
  std::set<uint64_t> sockets_;
  bool has_timer_descriptors_ = false;
  TcpTraffic traffic_;
};

}  // namespace drover::process
