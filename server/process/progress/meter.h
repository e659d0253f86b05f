#pragma once

#include <sys/types.h>

#include <memory>

#include "server/process/execution.h"

// Meters answer "has it made progress since the last look?" from file and
// network I/O and real CPU use; docs/processes.md gives the rules. Output and
// heartbeats are for the caller to add.
//
// Making a meter costs nothing, and it holds no descriptor. A look takes 20 to
// 300 microseconds and never touches the job's files, but it reads /proc,
// which the kernel can hold up: never look from the watchdog. Any interval
// from 20 ms to hours works; look at least four times within a stall threshold.
// The first look has nothing to compare with and answers true, as does one
// that cannot see (no descriptors left). One thread at a time may use a meter.

namespace drover::process {

// Measures one command's whole tree, including children that came and went.
class TreeMeter {
 public:
  TreeMeter();
  TreeMeter(TreeMeter&&) noexcept;
  TreeMeter& operator=(TreeMeter&&) noexcept;
  ~TreeMeter();

  // Pass the same execution every time. False while it has no tree (before and
  // after Run); the first look is the first at which it has one.
  bool MadeProgress(const Execution& execution);

 private:
  class History;
  std::unique_ptr<History> history_;
};

// Measures one thread of this process. Use a new meter for each attempt.
class ThreadMeter {
 public:
  // `tid` is what gettid() gives on that thread.
  explicit ThreadMeter(pid_t tid);
  ThreadMeter(ThreadMeter&&) noexcept;
  ThreadMeter& operator=(ThreadMeter&&) noexcept;
  ~ThreadMeter();

  // False once the thread has exited.
  bool MadeProgress();

 private:
  struct History;
  pid_t tid_;
  std::unique_ptr<History> history_;
};

}  // namespace drover::process
