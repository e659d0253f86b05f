#include "server/process/progress/activity.h"

#include <algorithm>

namespace drover::process {
namespace {

using namespace std::chrono_literals;

// The CPU time that one wake-up may use without counting as work. It is more
// than a thread needs to wake, check a flag and sleep again.
constexpr auto kCpuPerWake = 500us;
// Frequent wake-ups keep the caches warm and cost less. So their allowance is
// capped at kCpuPerWarmWake each, plus 2% of a core.
constexpr auto kCpuPerWarmWake = 100us;
constexpr int kWarmWakesCoreDivisor = 50;
// Less CPU time than this is noise.
constexpr auto kLeastCpu = 2ms;
// The CPU time and reads that starting a program may use without counting as
// work. They are more than a small program such as `sleep` needs, whose loader
// reads its libraries' headers.
constexpr auto kCpuPerStart = 5ms;
constexpr int64_t kBytesReadPerStart = 16 << 10;
// Starting any program takes more page faults than this.
constexpr int64_t kPageFaultsPerStart = 64;

// Whether these bytes could all be the 8-byte counters of timer descriptors.
bool OnlyTimerTicks(const IoCounts& io) {
  constexpr int64_t kTickBytes = 8;
  return io.bytes_read % kTickBytes == 0 &&
         io.bytes_written % kTickBytes == 0 &&
         io.bytes_read + io.bytes_written <= io.calls * kTickBytes;
}

// Whether `io` shows a write, or reads of more than `free_bytes_read`.
bool MovedBytes(const IoCounts& io, int64_t free_bytes_read,
                bool has_timer_descriptors) {
  if (has_timer_descriptors && OnlyTimerTicks(io)) return false;
  return io.bytes_written > 0 || io.bytes_read > free_bytes_read;
}

}  // namespace

IoCounts& IoCounts::operator+=(const IoCounts& other) {
  bytes_read += other.bytes_read;
  bytes_written += other.bytes_written;
  calls += other.calls;
  storage_bytes += other.storage_bytes;
  return *this;
}

IoCounts& IoCounts::operator-=(const IoCounts& other) {
  return *this += {-other.bytes_read, -other.bytes_written, -other.calls,
                   -other.storage_bytes};
}

bool NeverSlept(const ThreadCounts& before, const ThreadCounts& after) {
  return before.state == 'R' && after.state == 'R' &&
         before.sleeps == after.sleeps;
}

bool ThreadWorked(const ThreadCounts& before, const ThreadCounts& after,
                  std::chrono::nanoseconds elapsed,
                  bool has_timer_descriptors) {
  const int64_t sleeps =
      std::clamp<int64_t>(after.sleeps - before.sleeps, 0, int64_t{1} << 32);
  IoCounts io = after.io;
  io -= before.io;
  // A thread that stays in an uninterruptible wait but wakes twice a second is
  // being served by a slow disk or mount, as in a walk through folders or one
  // long write. A dead NFS mount also wakes its waiters, but seconds apart.
  const bool slow_storage = before.state == 'D' && after.state == 'D' &&
                            sleeps >= 2 && sleeps * 500ms >= elapsed;
  const auto wake_allowance = std::min<std::chrono::nanoseconds>(
      sleeps * kCpuPerWake,
      sleeps * kCpuPerWarmWake + elapsed / kWarmWakesCoreDivisor);
  return NeverSlept(before, after) || slow_storage || io.storage_bytes > 0 ||
         after.cpu - before.cpu >= kLeastCpu + wake_allowance ||
         MovedBytes(io, 0, has_timer_descriptors);
}

bool TreeWorked(const TreeActivity& activity) {
  // Estimate how many programs started. One that started and ended between two
  // samples must have woken its parent and taken page faults.
  const int64_t most_starts_by_faults =
      std::max<int64_t>(activity.page_faults + kPageFaultsPerStart - 1, 0) /
      kPageFaultsPerStart;
  const int64_t starts =
      activity.processes_seen_starting +
      std::clamp<int64_t>(activity.tracked_sleeps, 0, most_starts_by_faults);
  const auto transient_cpu = activity.transient_cpu - activity.rounding;
  const bool programs_computed =
      transient_cpu >= kLeastCpu + starts * kCpuPerStart;
  // Pieces of work as small as a wake-up or a start still count, if together
  // they use enough of a core: 5% for programs, or 25% for tracked threads.
  const bool programs_busy =
      transient_cpu >= std::max<std::chrono::nanoseconds>(
                           2 * kCpuPerStart, activity.elapsed / 20);
  const bool threads_busy =
      activity.tracked_cpu >=
      std::max<std::chrono::nanoseconds>(2 * kLeastCpu, activity.elapsed / 4);
  return programs_computed || programs_busy || threads_busy ||
         MovedBytes(activity.transient_io, starts * kBytesReadPerStart,
                    activity.has_timer_descriptors);
}

}  // namespace drover::process
