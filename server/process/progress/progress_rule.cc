#include "server/process/progress/progress_rule.h"

#include <algorithm>

namespace drover::process {
namespace {

using namespace std::chrono_literals;
using Duration = ProgressRule::Duration;

// Any one of these amounts, for each minute of the window, is progress.
// The CPU time is above that of an idle runtime's garbage collections.
constexpr Duration kCpuPerMinute = 300ms;
// Programs do not write by accident, so a short line now and then is enough.
constexpr int64_t kWrittenPerMinute = 90;
// This is above the keep-alive messages of an idle connection.
constexpr int64_t kTrafficPerMinute = 600;
// This is above what an idle program needs when its pages have been evicted.
constexpr int64_t kReadPerMinute = 1 << 20;
// However short the window is, less CPU time than this is noise.
constexpr Duration kLeastCpu = 3ms;
// A message of unknown size counts as this much traffic.
constexpr int64_t kBytesPerMessage = 20;

// What a thread may use each time that it wakes, looks at a flag or a small
// file, and sleeps again.
constexpr Duration kCpuPerWake = 500us;
constexpr int64_t kReadPerWake = 16 << 10;
// Frequent wake-ups keep the caches warm and cost less. So their allowance is
// capped at kCpuPerWarmWake each, plus 2% of a core.
constexpr Duration kCpuPerWarmWake = 100us;
constexpr int kWarmWakesCoreDivisor = 50;
// A thread wakes another by passing it at most this many bytes.
constexpr int64_t kBytesPerWakeCall = 8;

// A thread that stays in a wait for storage but is woken this often is being
// served by a slow disk or mount, as in a walk through folders or one long
// write. A dead NFS mount also wakes its waiters: up to 10 times in a burst,
// every 3 seconds.
constexpr int64_t kLeastStorageWakes = 16;
constexpr Duration kLongestStorageWait = 250ms;

// What a short-lived program may use to start, look at something, and tell its
// parent. This covers `curl` or `python` in a loop that polls.
constexpr Duration kCpuPerProgram = 50ms;
constexpr int64_t kReadPerProgram = 512 << 10;
constexpr int64_t kWrittenPerProgram = 512;
// A loop that polls mostly sleeps. So the allowance of all programs is capped
// at that of two (or a quarter of a short window), plus 10% of a core.
constexpr int kProgramsCoreDivisor = 10;
// The kernel rounds an ended program's user and system time to 10 ms each.
constexpr Duration kProgramsRounding = 20ms;
// Starting any program takes more page faults than this.
constexpr int64_t kPageFaultsPerProgram = 64;

}  // namespace

void ProgressRule::Work::Add(const Work& other) {
  elapsed += other.elapsed;
  computing += other.computing;
  threads_cpu += other.threads_cpu;
  wakes += other.wakes;
  storage_wakes += other.storage_wakes;
  written += other.written;
  traffic += other.traffic;
  read += other.read;
  programs_cpu += other.programs_cpu;
  programs_io.Add(other.programs_io);
  programs_seen += other.programs_seen;
  page_faults += other.page_faults;
}

void ProgressRule::MeasureThread(const ThreadActivity& thread, Work& work) {
  // The cap keeps the products below from overflowing.
  const int64_t wakes = std::clamp<int64_t>(thread.wakes, 0, int64_t{1} << 32);
  work.wakes += wakes;
  work.threads_cpu += thread.cpu;

  if (thread.stayed_on_storage)
    work.storage_wakes = std::max(work.storage_wakes, wakes);
  if (thread.never_slept) {
    work.computing += work.elapsed;
  } else {
    const Duration allowance =
        std::min(wakes * kCpuPerWake, wakes * kCpuPerWarmWake +
                                          work.elapsed / kWarmWakesCoreDivisor);
    work.computing += std::max<Duration>(thread.cpu - allowance, 0s);
  }

  const IoCounts& io = thread.io;
  work.read += io.storage_read;
  // I/O that only wakes the process's own threads is not work.
  const bool only_wake_calls =
      thread.has_wake_descriptors && io.calls > 0 &&
      (io.bytes_read + io.bytes_written) / kBytesPerWakeCall <= io.calls;
  if (only_wake_calls) {
    work.traffic +=
        std::max<int64_t>(thread.messages - io.calls, 0) * kBytesPerMessage;
    return;
  }
  work.written += io.bytes_written;
  work.read += std::max<int64_t>(io.bytes_read - (wakes + 1) * kReadPerWake, 0);
  work.traffic += std::max(thread.messages * kBytesPerMessage,
                           thread.awaits_data ? io.bytes_read : 0);
}

ProgressRule::Work ProgressRule::Measure(const Activity& activity) {
  Work work{
      .elapsed = activity.elapsed,
      // MeasureThread adds the threads' writes. Those include output and may
      // include TCP traffic, which are counted elsewhere and so taken off here.
      // Moving forward in a file counts as much as writing does.
      .written =
          activity.file_advance - activity.output.bytes - activity.tcp_sent,
      .traffic = activity.tcp_sent + activity.tcp_read + activity.output.marks,
      .programs_cpu = activity.programs_cpu,
      .programs_io = activity.programs_io,
      .programs_seen = activity.programs_seen,
      .page_faults = activity.page_faults};
  for (const ThreadActivity& thread : activity.threads)
    MeasureThread(thread, work);
  return work;
}

bool ProgressRule::IsEnough(const Work& work, int64_t largest_repeat) const {
  const double minutes =
      strictness_ * (window_ / std::chrono::duration<double>(1min));
  const auto reaches = [minutes](int64_t bytes, int64_t per_minute) {
    return static_cast<double>(bytes) >=
           minutes * static_cast<double>(per_minute);
  };
  const Duration needed_cpu = std::max(
      kLeastCpu, std::chrono::duration_cast<Duration>(minutes * kCpuPerMinute));

  // A program that no sample saw must have woken its parent and taken page
  // faults. One more may have been under way when the samples began.
  const int64_t programs =
      1 + work.programs_seen +
      std::clamp<int64_t>(work.page_faults / kPageFaultsPerProgram, 0,
                          work.wakes);
  const Duration programs_allowance =
      kProgramsRounding + std::min(programs * kCpuPerProgram,
                                   std::min(2 * kCpuPerProgram, window_ / 8) +
                                       work.elapsed / kProgramsCoreDivisor);
  const IoCounts& io = work.programs_io;
  // A small write that did not go to storage probably went to a parent's pipe.
  const int64_t free_written =
      io.storage_written > 0 ? 0 : programs * kWrittenPerProgram;
  // The kernel counts a write of output before this process has read it, so
  // the two counts can be a piece or two apart.
  const int64_t written = work.written - 2 * largest_repeat +
                          std::max<int64_t>(io.bytes_written - free_written, 0);
  const int64_t read =
      work.read + io.storage_read +
      std::max<int64_t>(io.bytes_read - programs * kReadPerProgram, 0);

  // Pieces of work as small as a wake-up count if they use a quarter of a core.
  const bool threads_busy = work.threads_cpu >= needed_cpu + work.elapsed / 4;
  const bool storage_answers = work.storage_wakes >= kLeastStorageWakes &&
                               work.storage_wakes * kLongestStorageWait >=
                                   std::max(work.elapsed, window_ / 20);
  return work.computing >= needed_cpu || threads_busy || storage_answers ||
         work.programs_cpu - programs_allowance >= needed_cpu ||
         reaches(written, kWrittenPerMinute) ||
         reaches(work.traffic, kTrafficPerMinute) ||
         reaches(read, kReadPerMinute);
}

bool ProgressRule::Add(const Activity& activity) {
  samples_.push_front(Measure(activity));
  // Allowances grow with time, so a burst of work could be lost in the sum of a
  // whole window. Every period that ends now is therefore tried.
  Work sum;
  size_t count = 0;
  bool enough = activity.used_gpu || activity.hidden;
  while (!enough && count < samples_.size() && sum.elapsed < window_) {
    sum.Add(samples_[count++]);
    enough = IsEnough(sum, activity.output.largest_repeat);
  }
  samples_.resize(enough ? 0 : count);
  return enough;
}

}  // namespace drover::process
