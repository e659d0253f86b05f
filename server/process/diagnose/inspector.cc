#include "server/process/diagnose/inspector.h"

#include <algorithm>
#include <utility>

#include "server/process/diagnose/command_line.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/thread_inspection.h"

namespace drover::process {
namespace {

// Returns the thread that would be resting between tries if the process were
// polling, or null.
const InspectedThread* FindRestingThread(const InspectedProcess& process) {
  const InspectedThread& lead = LeadThread(process);
  if (lead.wait_kind == WaitKind::kSleeping ||
      (lead.wait_kind == WaitKind::kWaitsOnCondition && lead.has_timeout)) {
    return &lead;
  }
  const auto found =
      std::ranges::find_if(process.threads, [](const InspectedThread& thread) {
        return thread.wait_kind == WaitKind::kSleeping ||
               (thread.wait_kind == WaitKind::kInEventLoop &&
                thread.has_timeout);
      });
  return found == process.threads.end() ? nullptr : &*found;
}

}  // namespace

std::optional<InspectedProcess> Inspector::Inspect(
    pid_t pid, const std::vector<pid_t>& tids) {
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  if (!stat) return std::nullopt;
  InspectedProcess process = {.pid = pid,
                              .parent = stat->parent,
                              .name = stat->name,
                              .outside_job = !context_.IsInJob(pid)};
  if (process.outside_job && IsHiddenFromJobs(pid)) return process;

  std::vector<ThreadInspection> inspections;
  for (const pid_t tid : tids) {
    ThreadInspection inspection(context_, pid, tid);
    if (inspection.ReadState()) inspections.push_back(std::move(inspection));
  }
  process.has_all_threads = inspections.size() == stat->threads;
  const bool memory_is_readable =
      std::ranges::none_of(inspections, &ThreadInspection::MayHoldMemoryLock);
  if (memory_is_readable) process.arguments = ReadArguments(pid);
  MaskValues(secrets_, process.arguments);
  for (ThreadInspection& inspection : inspections)
    process.threads.push_back(inspection.Explain(memory_is_readable));

  if (process.threads.empty()) return process;
  if (const InspectedThread* resting = FindRestingThread(process)) {
    const auto index = resting - process.threads.data();
    process.threads[index] = inspections[index].ExplainAsPolling();
  }
  return process;
}

const InspectedThread& LeadThread(const InspectedProcess& process) {
  const InspectedThread& first = process.threads.front();
  if (first.wait_kind != WaitKind::kWaitsForChildOrThread ||
      first.awaited.empty()) {
    return first;
  }
  for (const InspectedThread& thread : process.threads) {
    if (thread.report.tid == first.awaited.front().tid) return thread;
  }
  return first;
}

}  // namespace drover::process
