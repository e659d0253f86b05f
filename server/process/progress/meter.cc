#include "server/process/progress/meter.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

// How many of a process's descriptors are searched for sockets.
constexpr size_t kMaxDescriptors = 1024;
// Activity is added up over a window of this length, since one short interval
// may show too little.
constexpr auto kLongestWindow = std::chrono::seconds(1);

nanoseconds ClockTick() {
  return nanoseconds(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK);
}

// Caps a counter far above any real value, so that sums cannot overflow.
int64_t Bounded(uint64_t counter) {
  return static_cast<int64_t>(std::min(counter, uint64_t{1} << 57));
}

int64_t LabelledCounter(std::string_view text, std::string_view label) {
  return Bounded(LabelledNumber(text, label));
}

// Returns the exact CPU time of any process, or nullopt if it has gone. This is
// cheaper than reading /proc.
std::optional<nanoseconds> ProcessCpu(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 ||
      clock_gettime(clock, &time) != 0) {
    return std::nullopt;
  }
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

// Returns a thread's CPU time, or 0 on a kernel without schedstat.
nanoseconds ThreadCpu(const std::string& folder) {
  return nanoseconds(Bounded(ParseNumber(ReadProcFile(folder + "/schedstat"))));
}

// Reads the `io` file. Returns `last` if the file is unreadable, as that of a
// zombie or a privileged process is.
IoCounts ReadIo(const std::string& folder, const IoCounts& last) {
  const std::string text = ReadProcFile(folder + "/io");
  if (text.empty()) return last;
  return {.bytes_read = LabelledCounter(text, "rchar:"),
          .bytes_written = LabelledCounter(text, "wchar:"),
          .calls =
              LabelledCounter(text, "syscr:") + LabelledCounter(text, "syscw:"),
          .storage_bytes = LabelledCounter(text, "read_bytes:") +
                           LabelledCounter(text, "write_bytes:")};
}

std::optional<ThreadCounts> ReadThread(const std::string& folder,
                                       nanoseconds cpu,
                                       const IoCounts& last_io) {
  constexpr std::string_view kStateLabel = "\nState:\t";
  const std::string status = ReadProcFile(folder + "/status");
  const size_t label = status.find(kStateLabel);
  if (label == std::string::npos) return std::nullopt;
  return ThreadCounts{
      .state = status[label + kStateLabel.size()],
      .cpu = cpu,
      .sleeps = LabelledCounter(status, "voluntary_ctxt_switches:"),
      .io = ReadIo(folder, last_io)};
}

// The descriptors for which /proc/PID/io is misleading: it misses send and recv
// on sockets, and counts the ticks of an eventfd or timerfd.
struct SpecialDescriptors {
  std::set<uint64_t> sockets;
  bool timers = false;
};

SpecialDescriptors FindSpecialDescriptors(const std::string& folder,
                                          const std::vector<int>& fds) {
  SpecialDescriptors found;
  for (const int fd : fds) {
    const std::string link = ReadLink(folder + "/fd/" + std::to_string(fd));
    if (const auto inode = LinkedInode(link, "socket"))
      found.sockets.insert(*inode);
    if (link == "anon_inode:[eventfd]" || link == "anon_inode:[timerfd]") {
      found.timers = true;
    }
  }
  return found;
}

// Whether the thread is blocked in a send or recv on a Unix socket. The kernel
// does not count the bytes that those calls move. But such a thread wakes only
// when some have moved, so a wake-up counts as progress.
bool IsBlockedOnUnixSocket(const std::string& folder) {
  const std::optional<SystemCall> call = ReadSystemCall(folder);
  if (!call || !(call->shape.name.starts_with("recv") ||
                 call->shape.name.starts_with("send")))
    return false;
  const std::set<uint64_t> sockets =
      FindSpecialDescriptors(folder, AwaitedDescriptors(folder, *call)).sockets;
  return !sockets.empty() && UnixPeer(*sockets.begin()).has_value();
}

bool CanReadProc() { return !ReadProcFile("/proc/self/statm").empty(); }

}  // namespace

// The counters of a tree at the previous sample. A process that has not run
// since then costs two system calls to sample, and an idle thread of a process
// that has run costs one read.
class TreeMeter::History {
 public:
  bool Sample(pid_t helper) {
    const Clock::time_point now = Clock::now();
    first_sample_ = helper != std::exchange(helper_, helper);
    if (first_sample_) processes_.clear();
    elapsed_ = now - std::exchange(last_sample_, now);
    window_.elapsed += elapsed_;
    thread_worked_ = false;

    std::set<uint64_t> sockets;
    for (const auto& [pid, process] : WalkTree()) {
      sockets.insert(process.descriptors.sockets.begin(),
                     process.descriptors.sockets.end());
      window_.has_timer_descriptors |= process.descriptors.timers;
    }
    const bool traffic_moved = traffic_.BytesMoved(sockets) > 0;
    const bool worked =
        first_sample_ || thread_worked_ || traffic_moved || TreeWorked(window_);
    if (worked || window_.elapsed >= kLongestWindow) window_ = {};
    return worked;
  }

 private:
  struct Thread {
    ThreadCounts counts;
    // The program may still have been loading at the last sample, so the
    // thread's next interval counts as transient activity.
    bool starting = false;
    std::vector<pid_t> children;
  };

  struct Process {
    uint64_t start_ticks = 0;
    nanoseconds cpu{0};
    // The CPU time of the children that it has reaped.
    nanoseconds reaped_cpu{0};
    // These two include its ended threads and the children that it has reaped.
    int64_t page_faults = 0;
    IoCounts io;
    bool runnable = false;
    SpecialDescriptors descriptors;
    std::map<pid_t, Thread> threads;
  };

  // Brings `processes_` up to date. Parents are read before their children, so
  // a child that is reaped meanwhile is not counted twice.
  const std::map<pid_t, Process>& WalkTree() {
    std::map<pid_t, Process> before = std::exchange(processes_, {});
    ChildFinder finder;
    std::vector<pid_t> queue = {helper_};
    while (!queue.empty() || !before.empty()) {
      // A process that is still in `before` has died or has a new parent.
      if (queue.empty()) queue.push_back(before.begin()->first);
      const pid_t pid = queue.back();
      queue.pop_back();
      if (processes_.contains(pid)) continue;
      auto known = before.extract(pid);
      Process process = known ? std::move(known.mapped()) : Process();
      AddTotals(process, -1);
      if (!UpdateProcess(pid, process, finder)) continue;
      AddTotals(process, +1);
      for (const auto& [tid, thread] : process.threads) {
        queue.insert(queue.end(), thread.children.begin(),
                     thread.children.end());
      }
      processes_.emplace(pid, std::move(process));
    }
    return processes_;
  }

  // Adds a process's totals to the window, or subtracts them if `sign` is -1.
  // Each sample subtracts the old totals and adds the new ones. The totals of a
  // process that has gone come back as part of those of the process that reaped
  // it.
  void AddTotals(const Process& process, int sign) {
    window_.transient_cpu += sign * (process.cpu + process.reaped_cpu);
    window_.page_faults += sign * process.page_faults;
    if (sign > 0) {
      window_.transient_io += process.io;
    } else {
      window_.transient_io -= process.io;
    }
  }

  // Reads the process's counters anew. Returns false if it has gone.
  bool UpdateProcess(pid_t pid, Process& process, ChildFinder& finder) {
    const std::optional<nanoseconds> cpu = ProcessCpu(pid);
    if (!cpu) return false;
    const bool known = !process.threads.empty();
    if (known && *cpu == process.cpu && !process.runnable) {
      // The helper's children can change while it sleeps, as it adopts orphans.
      if (pid == helper_)
        process.threads[pid].children = finder.OfThread(pid, pid);
      return true;
    }

    const std::string folder = ProcessFolder(pid);
    const std::optional<TaskStat> stat = ReadStat(folder);
    if (!stat) {
      // A sample that cannot read /proc at all counts as progress.
      if (!CanReadProc()) thread_worked_ = true;
      return false;
    }
    const bool pid_was_reused =
        known ? stat->start_ticks != process.start_ticks
              : pid != helper_ && !processes_.contains(stat->parent);
    if (pid_was_reused) return false;
    const nanoseconds reaped_cpu =
        static_cast<int64_t>(stat->reaped_cpu_ticks) * ClockTick();
    // User and system time are each rounded down to a tick.
    if (reaped_cpu != process.reaped_cpu) window_.rounding = 2 * ClockTick();
    if (!known) ++window_.processes_seen_starting;
    process.start_ticks = stat->start_ticks;
    process.cpu = *cpu;
    process.reaped_cpu = reaped_cpu;
    process.page_faults = static_cast<int64_t>(stat->page_faults);
    process.io = ReadIo(folder, process.io);
    if (pid != helper_) {
      process.descriptors = FindSpecialDescriptors(
          folder, ListNumbered(folder + "/fd", kMaxDescriptors));
    }
    UpdateThreads(
        pid,
        stat->threads == 1 ? std::vector{pid} : ListNumbered(folder + "/task"),
        process, finder);
    return true;
  }

  void UpdateThreads(pid_t pid, const std::vector<pid_t>& tids,
                     Process& process, ChildFinder& finder) {
    std::map<pid_t, Thread> before = std::exchange(process.threads, {});
    process.runnable = false;
    for (const pid_t tid : tids) {
      const std::string folder = ThreadFolder(pid, tid);
      const nanoseconds cpu = ThreadCpu(folder);
      auto known = before.extract(tid);
      Thread thread = known ? std::move(known.mapped()) : Thread();
      // A CPU time of 0 may mean that the kernel does not report it.
      const bool may_have_run = cpu.count() == 0 || cpu != thread.counts.cpu ||
                                thread.counts.state == 'R';
      if (may_have_run) {
        const auto counts = ReadThread(folder, cpu, thread.counts.io);
        if (!counts) continue;
        if (known) AccountForThread(pid, process, thread, *counts);
        if (known && !thread_worked_ && counts->sleeps > thread.counts.sleeps &&
            !process.descriptors.sockets.empty()) {
          thread_worked_ = IsBlockedOnUnixSocket(folder);
        }
        const bool new_process = !known && !first_sample_ && tid == pid;
        thread = {.counts = *counts,
                  .starting = new_process && counts->state != 'S',
                  .children = finder.OfThread(pid, tid)};
      }
      process.runnable |= thread.counts.state == 'R';
      process.threads.emplace(tid, std::move(thread));
    }
  }

  // Moves a tracked thread's share of its process's totals from the window's
  // transient counters to the tracked ones, and notes whether the thread
  // worked.
  void AccountForThread(pid_t pid, const Process& process, const Thread& thread,
                        const ThreadCounts& after) {
    const ThreadCounts& before = thread.counts;
    if (thread.starting) {
      ++window_.processes_seen_starting;
      thread_worked_ |= NeverSlept(before, after);
      return;
    }
    window_.tracked_sleeps += after.sleeps - before.sleeps;
    window_.transient_cpu -= after.cpu - before.cpu;
    window_.transient_io -= after.io;
    window_.transient_io += before.io;
    if (pid == helper_) return;
    window_.tracked_cpu += after.cpu - before.cpu;
    thread_worked_ |=
        ThreadWorked(before, after, elapsed_, process.descriptors.timers);
  }

  pid_t helper_ = 0;
  Clock::time_point last_sample_;
  // The tree's processes, and also the helper, since it reaps the orphans.
  std::map<pid_t, Process> processes_;
  TcpTraffic traffic_;
  TreeActivity window_;

  // The state of the sample that is being taken.
  bool first_sample_ = false;
  nanoseconds elapsed_{0};
  bool thread_worked_ = false;
};

TreeMeter::TreeMeter() = default;
TreeMeter::~TreeMeter() = default;

bool TreeMeter::MadeProgress(const Execution& execution) {
  const std::optional<pid_t> helper = execution.helper_pid();
  if (!helper) return false;
  if (!history_) history_ = std::make_unique<History>();
  return history_->Sample(*helper);
}

bool ThreadMeter::MadeProgress() {
  const std::string folder = ThreadFolder(getpid(), tid_);
  const auto after = ReadThread(folder, ThreadCpu(folder), {});
  if (!after) return !CanReadProc();
  const Clock::time_point now = Clock::now();
  const nanoseconds elapsed = now - std::exchange(last_sample_, now);
  const std::optional<ThreadCounts> before = std::exchange(counts_, after);

  if (const auto call = ReadSystemCall(folder)) {
    SpecialDescriptors awaited =
        FindSpecialDescriptors(folder, AwaitedDescriptors(folder, *call));
    has_timer_descriptors_ |= awaited.timers;
    if (!awaited.sockets.empty()) sockets_ = std::move(awaited.sockets);
  }
  const bool traffic_moved = traffic_.BytesMoved(sockets_) > 0;
  return !before || traffic_moved ||
         (after->sleeps > before->sleeps && IsBlockedOnUnixSocket(folder)) ||
         ThreadWorked(*before, *after, elapsed, has_timer_descriptors_) ||
         TreeWorked(
             {.elapsed = elapsed, .tracked_cpu = after->cpu - before->cpu});
}

}  // namespace drover::process
