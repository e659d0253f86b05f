#pragma once

#include <chrono>
#include <cstdint>

// The rules that tell work from waiting, as functions of counters.

namespace drover::process {

// From an `io` file: running totals, or the difference between two.
struct IoCounts {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t calls = 0;
  int64_t storage_bytes = 0;  // Includes pages of mapped files.

  IoCounts& operator+=(const IoCounts& other);
  IoCounts& operator-=(const IoCounts& other);
};

// One look at a thread.
struct ThreadCounts {
  char state = '?';
  std::chrono::nanoseconds cpu{0};
  int64_t sleeps = 0;  // Voluntary context switches.
  IoCounts io;
};

// Whether a thread worked between two looks. `has_timer_descriptors` says that
// its process has an eventfd or timerfd, whose use is counted as I/O.
bool ThreadWorked(const ThreadCounts& before, const ThreadCounts& after,
                  std::chrono::nanoseconds elapsed, bool has_timer_descriptors);

// Whether it was ready to run the whole time, however little CPU it was given.
bool NeverSlept(const ThreadCounts& before, const ThreadCounts& after);

// What a tree did over some time, beyond what ThreadWorked has judged.
struct TreeActivity {
  std::chrono::nanoseconds elapsed{0};
  // Of the threads that were followed from look to look.
  std::chrono::nanoseconds tracked_cpu{0};
  int64_t tracked_sleeps = 0;
  // Of the rest: threads and processes that started or ended meanwhile.
  std::chrono::nanoseconds transient_cpu{0};
  IoCounts transient_io;
  // How much of `transient_cpu` may be an error of rounding to clock ticks.
  std::chrono::nanoseconds rounding{0};
  int64_t processes_seen_starting = 0;
  int64_t page_faults = 0;
  bool has_timer_descriptors = false;
};

bool TreeWorked(const TreeActivity& activity);

}  // namespace drover::process
