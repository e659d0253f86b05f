#include "server/process/progress/sampler.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/system_call.h"
#include "server/process/progress/counters.h"
#include "server/process/progress/gpu.h"

namespace drover::process {
namespace {

// How many of a process's descriptors are looked at.
constexpr size_t kMaxSampledDescriptors = 1024;
// How many processes are measured of a tree that is not a job's.
constexpr size_t kMaxOutsideProcesses = 256;
// A process counts as a short-lived program until samples have seen it for this
// long.
constexpr std::chrono::milliseconds kShortLife{500};

// Taking a JVM's stacks makes these threads of it work, and that must not look
// like progress. They never run the program's own code.
constexpr std::array<std::string_view, 3> kStackDumpThreads = {
    "Attach Listener", "Signal Dispatch", "VM Thread"};

std::chrono::nanoseconds FromClockTicks(uint64_t ticks) {
  return static_cast<int64_t>(ticks) *
         (std::chrono::nanoseconds(std::chrono::seconds(1)) /
          sysconf(_SC_CLK_TCK));
}

void AddUnixPeers(const ThreadWait& wait, const Descriptors& descriptors,
                  Waits& waits) {
  for (const int fd : wait.fds) {
    if (descriptors.KindOf(fd) == Descriptors::Kind::kUnix)
      waits.unix_peers.push_back(descriptors.entries().at(fd).peer);
  }
}

}  // namespace

Activity TreeSampler::Sample() {
  const Clock::time_point now = Clock::now();
  activity_ = {.elapsed = now - sampled_at_.value_or(now)};
  Walk();
  sampled_at_ = now;

  std::set<uint64_t> sockets;
  for (const auto& [pid, process] : processes_) {
    process.descriptors.AddTcpSockets(sockets);
    if (!activity_.used_gpu && process.descriptors.Has(Descriptors::Kind::kGpu))
      activity_.used_gpu = UsedGpu(pid, process.descriptors, activity_.elapsed);
  }
  traffic_.Measure(sockets, activity_);
  return std::move(activity_);
}

// Parents are read before their children, so a child that is reaped meanwhile
// is not counted twice.
void TreeSampler::Walk() {
  std::map<pid_t, Process> before = std::exchange(processes_, {});
  ChildFinder finder;
  std::vector<pid_t> queue = {root_};
  while (!queue.empty() || !before.empty()) {
    // A process that is still in `before` has died or has a new parent.
    if (queue.empty()) queue.push_back(before.begin()->first);
    const pid_t pid = queue.back();
    queue.pop_back();
    if (processes_.contains(pid)) continue;
    auto known = before.extract(pid);
    // A lock's holder may be an ancestor of this process, and so of every job.
    const bool left_out =
        scope_ != Scope::kBelowHelper &&
        (pid == getpid() || processes_.size() >= kMaxOutsideProcesses);
    if (!known && left_out) continue;
    Process process = known ? std::move(known.mapped()) : Process();
    AddTotals(process, -1);
    if (!UpdateProcess(pid, process, finder)) continue;
    AddTotals(process, +1);
    for (const auto& [tid, thread] : process.threads)
      queue.insert(queue.end(), thread.children.begin(), thread.children.end());
    processes_.emplace(pid, std::move(process));
  }
}

// Each sample subtracts a process's old totals and adds its new ones, and
// AddThread subtracts what its threads did. What remains was done by programs
// that have ended, as their totals pass to the process that reaps them.
void TreeSampler::AddTotals(const Process& process, int sign) {
  activity_.programs_cpu += sign * (process.cpu + process.reaped_cpu);
  activity_.page_faults += sign * process.page_faults;
  activity_.programs_io.Add(process.io, sign);
}

bool TreeSampler::UpdateProcess(pid_t pid, Process& process,
                                ChildFinder& finder) {
  const std::optional<std::chrono::nanoseconds> cpu = ProcessCpu(pid);
  if (!cpu) return false;
  const bool known = !process.threads.empty();
  if (known && *cpu == process.cpu && !process.runnable) {
    // A helper's children can change while it sleeps, as it adopts orphans.
    if (IsHelper(pid))
      process.threads[pid].children = finder.OfThread(pid, pid);
    return true;
  }

  const std::string folder = ProcessFolder(pid);
  const std::optional<TaskStat> stat = ReadStat(folder);
  if (!stat) {
    // If the process is still there, then /proc hides it and its descendants,
    // or this process has no descriptor left to read with.
    activity_.hidden |= ProcessCpu(pid).has_value();
    return false;
  }
  // A known process must have kept its start time, and a new one must have its
  // parent in the tree.
  const bool pid_was_reused =
      known ? stat->start_ticks != process.start_ticks
            : pid != root_ && !processes_.contains(stat->parent);
  if (pid_was_reused) return false;
  if (!known && sampled_at_) process.appeared = Clock::now();
  process.start_ticks = stat->start_ticks;
  process.cpu = *cpu;
  process.reaped_cpu = FromClockTicks(stat->reaped_cpu_ticks);
  process.page_faults = static_cast<int64_t>(stat->page_faults);
  const std::optional<IoCounts> io = ReadIo(folder);
  const bool has_read = io && io->bytes_read != process.io.bytes_read;
  process.io = io.value_or(process.io);
  if (IsShortLived(process)) {
    ++activity_.programs_seen;
  } else if (!io && stat->state != 'Z' && stat->state != 'D' &&
             !IsHelper(pid)) {
    // The process has run, but it is privileged and its I/O is hidden. In state
    // D it is judged by its wake-ups, as a dead mount causes some too.
    activity_.hidden = true;
  }
  if (!IsHelper(pid)) {
    process.descriptors.Read(
        folder, ListNumbered(folder + "/fd", kMaxSampledDescriptors));
    if (has_read && !IsShortLived(process))
      activity_.file_advance += process.descriptors.MeasureAdvance(folder);
  }
  UpdateThreads(
      pid,
      stat->threads == 1 ? std::vector{pid} : ListNumbered(folder + "/task"),
      process, finder);
  return true;
}

void TreeSampler::UpdateThreads(pid_t pid, const std::vector<pid_t>& tids,
                                Process& process, ChildFinder& finder) {
  std::map<pid_t, Thread> before = std::exchange(process.threads, {});
  process.runnable = false;
  for (const pid_t tid : tids) {
    const std::string folder = ThreadFolder(pid, tid);
    Thread thread = std::move(before[tid]);
    if (thread.tracker.MayHaveRun(folder)) {
      const auto done = thread.tracker.Sample(folder, process.descriptors);
      if (!done) continue;
      AddThread(pid, process, thread.tracker, *done);
      if (scope_ != Scope::kRootAlone)
        thread.children = finder.OfThread(pid, tid);
    }
    process.runnable |= thread.tracker.runnable();
    process.threads.emplace(tid, std::move(thread));
  }
}

void TreeSampler::AddThread(pid_t pid, const Process& process,
                            const ThreadTracker& thread,
                            const ThreadActivity& done) {
  if (IsShortLived(process)) {
    // A program that waits for a CPU is credited with a quarter of a core. That
    // adds up if programs starve all the time, and not if one is merely late.
    if (done.never_slept) activity_.programs_cpu += activity_.elapsed / 4;
    return;
  }
  activity_.programs_cpu -= done.cpu;
  activity_.programs_io.Add(done.io, -1);
  if (IsHelper(pid)) {
    // Its wake-ups help to count the orphans that it has reaped.
    activity_.threads.push_back({.wakes = done.wakes});
  } else if (std::ranges::count(kStackDumpThreads, thread.name()) == 0) {
    activity_.threads.push_back(done);
  }
}

bool TreeSampler::IsShortLived(const Process& process) const {
  return process.appeared && sampled_at_ &&
         *sampled_at_ - *process.appeared < kShortLife;
}

Waits TreeSampler::waits() const {
  Waits waits{.tcp_sockets = traffic_.sockets()};
  bool only_sleeps = true;
  for (const auto& [pid, process] : processes_) {
    if (IsHelper(pid)) continue;
    waits.processes.push_back(pid);
    for (const auto& [tid, thread] : process.threads)
      AddUnixPeers(thread.tracker.wait(), process.descriptors, waits);

    // Background threads sleep all the time, so only the main thread counts. If
    // that waits to join another thread, as in a JVM, the other counts instead.
    auto main = process.threads.find(pid);
    if (main != process.threads.end() && main->second.tracker.wait().joins != 0)
      main = process.threads.find(main->second.tracker.wait().joins);
    if (main == process.threads.end()) {
      only_sleeps = false;
    } else if (const std::optional<Sleep> sleep =
                   main->second.tracker.sleep()) {
      if (!waits.sleep || sleep->left < waits.sleep->left) waits.sleep = sleep;
    } else {
      // A wait for a child or on a pipe may well be for the process that
      // sleeps.
      const ThreadWait::Kind kind = main->second.tracker.wait().kind;
      only_sleeps &=
          kind == ThreadWait::Kind::kChild || kind == ThreadWait::Kind::kPipe;
    }
  }
  if (!only_sleeps) waits.sleep.reset();
  return waits;
}

Activity ThreadSampler::Sample() {
  const Clock::time_point now = Clock::now();
  Activity activity{.elapsed = now - std::exchange(sampled_at_, now)};
  const std::string folder = ThreadFolder(getpid(), tid_);
  if (const auto call = ReadSystemCall(folder)) {
    const std::vector<int> awaited = AwaitedDescriptors(folder, *call);
    if (!awaited.empty()) descriptors_.Read(folder, awaited);
  }
  if (tracker_.MayHaveRun(folder)) {
    const auto done = tracker_.Sample(folder, descriptors_);
    if (done) activity.threads.push_back(*done);
    activity.hidden = !done && !CanReadProc();
  }
  std::set<uint64_t> sockets;
  descriptors_.AddTcpSockets(sockets);
  traffic_.Measure(sockets, activity);
  return activity;
}

Waits ThreadSampler::waits() const {
  Waits waits{.sleep = tracker_.sleep(), .tcp_sockets = traffic_.sockets()};
  AddUnixPeers(tracker_.wait(), descriptors_, waits);
  return waits;
}

}  // namespace drover::process
