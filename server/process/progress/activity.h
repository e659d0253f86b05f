// The rules that decide from kernel counters whether a thread or a process tree
// is working or only waiting. They are pure functions. meter.h reads the
// counters, and docs/processes.md gives the rules for users.
#pragma once

#include <chrono>
#include <cstdint>

namespace drover::process {

// The counters of a /proc `io` file: running totals, or the difference between
// two readings.
struct IoCounts {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t calls = 0;
  int64_t storage_bytes = 0;  // Includes pages of mapped files.

  IoCounts& operator+=(const IoCounts& other);
  IoCounts& operator-=(const IoCounts& other);
};

struct ThreadCounts {
  char state = '?';
  std::chrono::nanoseconds cpu{0};
  int64_t sleeps = 0;  // Voluntary context switches.
  IoCounts io;
};

// Whether a thread worked between two samples. `has_timer_descriptors` says
// that its process has an eventfd or timerfd, whose ticks the kernel counts as
// I/O.
bool ThreadWorked(const ThreadCounts& before, const ThreadCounts& after,
                  std::chrono::nanoseconds elapsed, bool has_timer_descriptors);

// Whether the thread was runnable the whole time between two samples, however
// little CPU it was given.
bool NeverSlept(const ThreadCounts& before, const ThreadCounts& after);

// What a tree did over a period. It catches the work that ThreadWorked misses:
// that of short-lived processes, and that of many threads which each do little.
struct TreeActivity {
  std::chrono::nanoseconds elapsed{0};
  // The totals of tracked threads, which were seen in consecutive samples.
  std::chrono::nanoseconds tracked_cpu{0};
  int64_t tracked_sleeps = 0;
  // The totals of transient threads and processes, which started or ended
  // between samples.
  std::chrono::nanoseconds transient_cpu{0};
  IoCounts transient_io;
  // How much of `transient_cpu` may be an error from rounding to clock ticks.
  std::chrono::nanoseconds rounding{0};
  int64_t processes_seen_starting = 0;
  int64_t page_faults = 0;
  bool has_timer_descriptors = false;
};

// Whether the activity is more than waking up and starting small programs, such
// as `sleep`, would explain.
bool TreeWorked(const TreeActivity& activity);

}  // namespace drover::process
