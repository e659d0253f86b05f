#include "server/process/diagnose/wait_graph.h"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "server/process/diagnose/procfs.h"

namespace drover::process {
namespace {

// These bound the time that a diagnosis takes.
constexpr size_t kMaxInspectedThreads = 4096;
constexpr size_t kMaxOtherProcesses = 8;
constexpr size_t kMaxThreadsOfOtherProcess = 16;
constexpr size_t kMaxOtherThreads = 16;
constexpr size_t kMaxThreadsInDeadlock = 256;

std::vector<pid_t> ListThreads(pid_t pid, size_t limit) {
  return ListNumbered(ProcessFolder(pid) + "/task", limit);
}

// Threads are inspected one after another, so busy ones that take turns could
// seem to be waiting for each other all at once.
bool HasStayedAsleep(const InspectedThread* thread) {
  if (thread->reported_by_runtime) return true;
  const pid_t tid = thread->report.tid;
  const std::optional<TaskStat> stat = ReadStat(ThreadFolder(thread->pid, tid));
  return stat && stat->state == 'S' &&
         CountSleeps(thread->pid, tid) == thread->sleeps;
}

}  // namespace

WaitGraph::WaitGraph(const std::vector<pid_t>& pids,
                     std::optional<pid_t> handler_thread,
                     std::vector<std::string> secrets)
    : inspector_(pids, std::move(secrets)) {
  if (handler_thread) AddToJob(getpid(), {*handler_thread});
  size_t room = kMaxInspectedThreads;
  for (const pid_t pid : pids) {
    if (room == 0) break;
    const std::vector<pid_t> tids = ListThreads(pid, room);
    room -= tids.size();
    AddToJob(pid, tids);
  }
}

void WaitGraph::AddToJob(pid_t pid, const std::vector<pid_t>& tids) {
  std::optional<InspectedProcess> process = inspector_.Inspect(pid, tids);
  if (!process || process->threads.empty()) return;
  process->outside_job = false;
  job_.push_back(&(processes_[pid] = *std::move(process)));
}

InspectedProcess* WaitGraph::FindProcess(pid_t pid) {
  const auto known = processes_.find(pid);
  if (known != processes_.end()) return &known->second;
  if (other_processes_ == kMaxOtherProcesses) return nullptr;
  ++other_processes_;
  // What the worker's own threads are doing says nothing about the job.
  std::optional<InspectedProcess> process = inspector_.Inspect(
      pid, ListThreads(pid, pid == getpid() ? 0 : kMaxThreadsOfOtherProcess));
  if (!process) return nullptr;
  // The job may have started it since its processes were listed.
  if (inspector_.IsInJob(process->parent)) process->outside_job = false;
  return &(processes_[pid] = *std::move(process));
}

std::vector<InspectedThread*> WaitGraph::Resolve(const Awaited& awaited) {
  InspectedProcess* process = FindProcess(awaited.pid);
  if (process == nullptr) return {};
  std::vector<InspectedThread*> threads;
  if (awaited.tid == 0 && awaited.pid == getpid()) return threads;
  for (InspectedThread& thread : process->threads) {
    if (awaited.tid == 0 || thread.report.tid == awaited.tid)
      threads.push_back(&thread);
  }
  if (!threads.empty() || awaited.tid == 0) return threads;
  if (!other_threads_.contains(awaited.tid)) {
    if (other_threads_.size() == kMaxOtherThreads) return {};
    std::optional<InspectedProcess> found =
        inspector_.Inspect(awaited.pid, {awaited.tid});
    if (!found || found->threads.empty()) return {};
    other_threads_[awaited.tid] = std::move(found->threads.front());
  }
  return {&other_threads_[awaited.tid]};
}

std::vector<InspectedThread*> WaitGraph::FindPath(InspectedThread* from,
                                                  const InspectedThread* to) {
  std::map<InspectedThread*, InspectedThread*> waiter_of = {{from, nullptr}};
  std::vector<InspectedThread*> reached = {from};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const Awaited& awaited : reached[i]->awaited) {
      for (InspectedThread* next : Resolve(awaited)) {
        if (next == to) {
          std::vector<InspectedThread*> path = {next};
          for (auto* link = reached[i]; link != nullptr; link = waiter_of[link])
            path.push_back(link);
          std::ranges::reverse(path);
          return path;
        }
        if (waiter_of.emplace(next, reached[i]).second) reached.push_back(next);
      }
    }
  }
  return {};
}

bool WaitGraph::IsDeadlocked(InspectedThread* thread) {
  if (!thread->depends_on_awaited) return false;
  std::vector<InspectedThread*> reached = {thread};
  std::set<InspectedThread*> seen = {thread};
  bool waits_for_itself = false;
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const Awaited& awaited : reached[i]->awaited) {
      const std::vector<InspectedThread*> threads = Resolve(awaited);
      if (threads.empty() ||
          (awaited.tid == 0 && !FindProcess(awaited.pid)->has_all_threads)) {
        return false;
      }
      for (InspectedThread* next : threads) {
        if (!next->depends_on_awaited || seen.size() > kMaxThreadsInDeadlock)
          return false;
        waits_for_itself |= next == thread;
        if (seen.insert(next).second) reached.push_back(next);
      }
    }
  }
  return waits_for_itself && std::ranges::all_of(reached, HasStayedAsleep);
}

}  // namespace drover::process
