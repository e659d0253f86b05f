// What a job did between two samples, as far as the kernel's counters show.
// sampler.h measures it, and progress_rule.h judges it.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace drover::process {

// The counters of a /proc `io` file: running totals, or the difference between
// two readings. They leave out send and recv on sockets.
struct IoCounts {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t calls = 0;
  // What was fetched from storage, and what was marked to be written there.
  // Both include the pages of mapped files.
  int64_t storage_read = 0;
  int64_t storage_written = 0;

  void Add(const IoCounts& other, int sign = 1) {
    bytes_read += sign * other.bytes_read;
    bytes_written += sign * other.bytes_written;
    calls += sign * other.calls;
    storage_read += sign * other.storage_read;
    storage_written += sign * other.storage_written;
  }
};

// What one thread did.
struct ThreadActivity {
  std::chrono::nanoseconds cpu{0};
  // How often it went to sleep, which is how often it was woken.
  int64_t wakes = 0;
  IoCounts io;
  // It was runnable the whole time, however little CPU it was given.
  bool never_slept = false;
  // It was waiting for a disk or a mount at both samples.
  bool stayed_on_storage = false;
  // Its process has descriptors whose only use is to wake its own threads.
  bool has_wake_descriptors = false;
  // It waits for data on a pipe, a terminal, or a socket that is not TCP.
  bool awaits_data = false;
  // The kernel counts no bytes for UDP and Unix sockets. This estimates the
  // messages on them from the thread's wake-ups.
  int64_t messages = 0;
};

// What the job wrote to its standard output and error. New output is progress
// by itself, so it is not counted again as other writes are.
struct OutputActivity {
  int64_t bytes = 0;
  // The dots or other marks that were added to a line.
  int64_t marks = 0;
  // The largest piece of repeated output since the last that was new.
  int64_t largest_repeat = 0;
};

struct Activity {
  std::chrono::nanoseconds elapsed{0};
  // The threads that ran, apart from those of short-lived programs.
  std::vector<ThreadActivity> threads;

  // The totals of short-lived programs: the processes that have only just
  // started, or that started and ended between the samples.
  std::chrono::nanoseconds programs_cpu{0};
  IoCounts programs_io;
  int64_t programs_seen = 0;
  // The page faults of the whole job. They give an estimate of how many
  // programs ran that no sample saw.
  int64_t page_faults = 0;

  int64_t tcp_sent = 0;
  int64_t tcp_read = 0;
  // How far the positions in the job's open files have moved forward.
  int64_t file_advance = 0;
  OutputActivity output;
  bool used_gpu = false;
  // A process may have worked, but /proc hides what it did.
  bool hidden = false;
};

}  // namespace drover::process
