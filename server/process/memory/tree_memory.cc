#include "server/process/memory/tree_memory.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// Shared pages are not divided if that could add only this little, together
// with a fiftieth of what is proven.
constexpr int64_t kNegligibleSharedBytes = int64_t{1} << 20;
// The pause after a division, as a multiple of the time that it took. The first
// applies if the tree may be over its threshold.
constexpr int kUrgentDivisionPause = 10;
constexpr int kRoutineDivisionPause = 500;

std::optional<std::chrono::nanoseconds> ReadCpuClock(clockid_t clock) {
  timespec time = {};
  if (clock_gettime(clock, &time) != 0) return std::nullopt;
  return std::chrono::seconds(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds CpuOfThisThread() {
  return ReadCpuClock(CLOCK_THREAD_CPUTIME_ID)
      .value_or(std::chrono::nanoseconds(0));
}

}  // namespace

MemorySample TreeMemory::Sample(pid_t helper, int64_t threshold_bytes) {
  const std::chrono::nanoseconds start = CpuOfThisThread();
  Walk(helper);
  MemorySample sample = AddUp();
  // Processes are not read at one instant. If one has freed memory and the next
  // has allocated it meanwhile, a second look does not count it twice.
  if (sample.proven_bytes > threshold_bytes && processes_.size() > 1) {
    Walk(helper);
    const int64_t first = std::exchange(sample, AddUp()).proven_bytes;
    sample.proven_bytes = std::min(sample.proven_bytes, first);
  }
  cost_ = CpuOfThisThread() - start;
  AllowForSharing(sample, threshold_bytes);
  return sample;
}

std::optional<std::chrono::nanoseconds> TreeMemory::CpuSinceSample() const {
  if (processes_.empty() || division_wanted_) return std::nullopt;
  std::chrono::nanoseconds sum{0};
  for (const auto& [pid, process] : processes_) {
    const auto cpu = ReadCpuClock(process.clock);
    if (!cpu || *cpu < process.cpu) return std::nullopt;
    sum += *cpu - process.cpu;
  }
  return sum;
}

void TreeMemory::Walk(pid_t helper) {
  std::map<pid_t, Process> before = std::exchange(processes_, {});
  ChildFinder finder;
  std::vector<pid_t> queue = finder.OfThread(helper, helper);
  while (!queue.empty() || !before.empty()) {
    // A process that is still in `before` has died or has a new parent.
    if (queue.empty()) queue.push_back(before.begin()->first);
    const pid_t pid = queue.back();
    queue.pop_back();
    if (processes_.contains(pid)) continue;
    auto known = before.extract(pid);
    Process process = known ? std::move(known.mapped()) : Process();
    if (!Update(pid, helper, process, finder)) continue;
    queue.insert(queue.end(), process.children.begin(), process.children.end());
    processes_.emplace(pid, std::move(process));
  }
}

bool TreeMemory::Update(pid_t pid, pid_t helper, Process& process,
                        ChildFinder& finder) {
  const bool known = !process.folder.empty();
  if (!known && clock_getcpuclockid(pid, &process.clock) != 0) return false;
  const auto cpu = ReadCpuClock(process.clock);
  if (!cpu) return false;
  if (known && *cpu == process.cpu) return true;

  process.folder = ProcessFolder(pid);
  const std::optional<TaskStat> stat = ReadStat(process.folder);
  if (!stat) return false;
  const bool pid_was_reused =
      known ? stat->start_ticks != process.start_ticks
            : stat->parent != helper && !processes_.contains(stat->parent);
  if (pid_was_reused) return false;
  process.cpu = *cpu;
  process.start_ticks = stat->start_ticks;
  process.parent = stat->parent;
  process.forked = stat->forked_without_exec;
  process.page_faults = static_cast<int64_t>(stat->page_faults);
  // Once the main thread has exited, only the others show the memory.
  if (stat->state == 'Z' && stat->threads > 1) {
    const std::vector<int> tids = ListNumbered(process.folder + "/task", 2);
    if (!tids.empty()) process.folder = ThreadFolder(pid, tids.back());
  }
  process.resident = ReadResident(process.folder);
  process.children =
      stat->threads == 1 ? finder.OfThread(pid, pid) : finder.OfProcess(pid);
  return true;
}

// Processes that have called exec share no anonymous page with each other.
MemorySample TreeMemory::AddUp() const {
  MemorySample sample;
  int64_t unshared = 0;
  int64_t most_shared = 0;
  int64_t largest = 0;
  for (const auto& [pid, process] : processes_) {
    const Resident& resident = process.resident;
    if (!process.forked) unshared += resident.anonymous;
    most_shared = std::max(most_shared, resident.shared);
    largest = std::max(largest, resident.used());
    sample.resident_bytes += resident.used();
    sample.mapped_file_bytes =
        std::max(sample.mapped_file_bytes, resident.mapped_files);
    sample.page_faults += process.page_faults;
  }
  sample.proven_bytes = std::max(unshared + most_shared, largest);
  return sample;
}

void TreeMemory::AllowForSharing(MemorySample& sample,
                                 int64_t threshold_bytes) {
  sample.used_bytes = sample.proven_bytes;
  division_wanted_ = false;
  if (sample.resident_bytes - sample.proven_bytes <=
      kNegligibleSharedBytes + sample.proven_bytes / 50) {
    return;
  }
  // A write to a shared page copies it, which shows only as a page fault.
  const MemorySample& last = division_.sample;
  const int64_t growth = sample.resident_bytes - last.resident_bytes;
  const int64_t faults = std::abs(sample.page_faults - last.page_faults);
  const int64_t possible = std::min(
      sample.resident_bytes,
      last.used_bytes + std::max<int64_t>(growth, 0) + faults * getpagesize());
  const bool urgent = possible > threshold_bytes;
  const int pause = urgent ? kUrgentDivisionPause : kRoutineDivisionPause;
  if (Clock::now() < division_.time + division_.cost * pause) {
    division_wanted_ = urgent;
    sample.used_bytes =
        std::clamp(last.used_bytes, sample.proven_bytes, sample.resident_bytes);
    return;
  }
  const std::chrono::nanoseconds start = CpuOfThisThread();
  sample.proven_bytes = std::max(sample.proven_bytes, DivideSharedPages());
  sample.used_bytes = sample.proven_bytes;
  division_ = {sample, Clock::now(), CpuOfThisThread() - start};
}

int64_t TreeMemory::DivideSharedPages() const {
  struct Part {
    const Process* process;
    int64_t resident_before;
    int64_t bytes;
  };
  std::vector<Part> parts;
  for (const auto& [pid, process] : processes_) {
    if (BorrowsMemory(pid, process)) continue;
    const Resident resident = ReadResident(process.folder);
    const int64_t if_hidden = process.forked ? 0 : resident.anonymous;
    parts.push_back({&process, resident.used(),
                     ReadProportional(process.folder).value_or(if_hidden)});
  }
  // When a process lets go of shared pages, those that are read later get a
  // larger part of them. So what each has let go of is taken off its own part.
  int64_t sum = 0;
  for (const Part& part : parts) {
    const int64_t let_go = std::max<int64_t>(
        part.resident_before - ReadResident(part.process->folder).used(), 0);
    sum += std::max<int64_t>(part.bytes - let_go, 0);
  }
  return sum;
}

bool TreeMemory::BorrowsMemory(pid_t pid, const Process& process) const {
  const auto parent = processes_.find(process.parent);
  if (!process.forked || parent == processes_.end()) return false;
  const long order = syscall(SYS_kcmp, pid, process.parent, KCMP_VM, 0, 0);
  if (order >= 0) return order == 0;
  // Containers forbid kcmp. A real fork starts without the pages of its
  // parent's files, so it seldom has just as many.
  return process.resident.mapped_files == parent->second.resident.mapped_files;
}

}  // namespace drover::process
