#include "server/process/diagnose/diagnosis.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

// Bounds the time that a diagnosis takes.
constexpr size_t kMaxInspectedThreads = 4096;

struct TreeThread {
  size_t process = 0;  // An index into InspectedTree::processes.
  InspectedThread inspected;
};

struct InspectedTree {
  std::vector<ProcessReport> processes;  // Their `threads` are still empty.
  std::vector<TreeThread> threads;
};

InspectedTree InspectTree(pid_t helper) {
  InspectedTree tree;
  Inspector inspector;
  for (const pid_t pid : Descendants(helper)) {
    const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
    if (!stat) continue;
    const size_t room = kMaxInspectedThreads - tree.threads.size();
    for (const pid_t tid : ListNumbered(ProcessFolder(pid) + "/task", room)) {
      if (std::optional<InspectedThread> inspected =
              inspector.Inspect(pid, tid)) {
        tree.threads.push_back({tree.processes.size(), *std::move(inspected)});
      }
    }
    tree.processes.push_back(
        {.pid = pid, .parent = stat->parent, .name = stat->name});
  }
  return tree;
}

std::string Summarize(const ProcessReport& process,
                      const ThreadReport& thread) {
  return absl::StrCat(
      process.name, " (pid ", process.pid,
      thread.tid == process.pid ? "" : absl::StrCat(", thread ", thread.tid),
      ") ", thread.phrase);
}

}  // namespace

Diagnosis DiagnoseTree(const Execution& execution,
                       const DiagnosisAids& /*aids*/) {
  const std::optional<pid_t> helper = execution.helper_pid();
  InspectedTree tree = helper ? InspectTree(*helper) : InspectedTree();
  // If the command ended during the inspection, the helper may have started
  // another command, and the threads may be that command's.
  if (tree.threads.empty() || execution.helper_pid() != helper) {
    return {.summary = "the command has no process"};
  }

  // Put the likeliest culprit first. In a tie the later process in the walk
  // wins, because ancestors tend to be waiting for their descendants.
  std::ranges::stable_sort(
      tree.threads, std::greater(), [](const TreeThread& thread) {
        return std::pair(thread.inspected.wait_kind, thread.process);
      });
  const TreeThread& culprit = tree.threads.front();
  Diagnosis diagnosis = {.summary = Summarize(tree.processes[culprit.process],
                                              culprit.inspected.report)};

  // Keep the likeliest threads that fit the limits, grouped by process.
  std::map<size_t, std::vector<ThreadReport>> kept;
  size_t kept_threads = 0;
  for (TreeThread& thread : tree.threads) {
    if (kept_threads == kMaxDiagnosedThreads ||
        (kept.size() == kMaxDiagnosedProcesses &&
         !kept.contains(thread.process))) {
      diagnosis.truncated = true;
      continue;
    }
    kept[thread.process].push_back(std::move(thread.inspected.report));
    ++kept_threads;
  }
  for (auto& [process, threads] : kept) {
    std::ranges::sort(threads, {}, &ThreadReport::tid);
    diagnosis.processes.push_back(std::move(tree.processes[process]));
    diagnosis.processes.back().threads = std::move(threads);
  }
  return diagnosis;
}

Diagnosis DiagnoseThread(pid_t tid, const DiagnosisAids& /*aids*/) {
  const pid_t pid = getpid();
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  const std::optional<InspectedThread> inspected =
      Inspector().Inspect(pid, tid);
  if (!stat || !inspected) {
    return {.summary =
                absl::StrCat("thread ", tid, " is not to be found in /proc")};
  }
  return {
      .summary = absl::StrCat("thread ", tid, " ", inspected->report.phrase),
      .processes = {{pid, stat->parent, stat->name, {inspected->report}}}};
}

}  // namespace drover::process
