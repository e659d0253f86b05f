#include "server/process/diagnose/diagnosis.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/inspector.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {
namespace {

// Bounds the time that a diagnosis takes.
constexpr size_t kMaxInspectedThreads = 4096;

struct Suspect {
  size_t process = 0;  // Its place in Survey::processes.
  Finding finding;
};

struct Survey {
  std::vector<ProcessReport> processes;  // Without their threads.
  std::vector<Suspect> suspects;
};

Survey SurveyTree(pid_t helper) {
  Survey survey;
  Inspector inspector;
  for (const pid_t pid : Descendants(helper)) {
    const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
    if (!stat) continue;
    const size_t room = kMaxInspectedThreads - survey.suspects.size();
    for (const pid_t tid : ListNumbered(ProcessFolder(pid) + "/task", room)) {
      if (std::optional<Finding> finding = inspector.Inspect(pid, tid)) {
        survey.suspects.push_back(
            {survey.processes.size(), *std::move(finding)});
      }
    }
    survey.processes.push_back(
        {.pid = pid, .parent = stat->parent, .name = stat->name});
  }
  return survey;
}

std::string Summarize(const ProcessReport& process,
                      const ThreadReport& thread) {
  return absl::StrCat(
      process.name, " (pid ", process.pid,
      thread.tid == process.pid ? "" : absl::StrCat(", thread ", thread.tid),
      ") ", thread.phrase);
}

}  // namespace

Diagnosis DiagnoseTree(const Execution& execution) {
  const std::optional<pid_t> helper = execution.helper_pid();
  Survey survey = helper ? SurveyTree(*helper) : Survey();
  // By now the helper may be running someone else's command.
  if (survey.suspects.empty() || execution.helper_pid() != helper) {
    return {.summary = "the command has no process"};
  }

  // Among equals a descendant is likelier: its ancestors tend to wait for it.
  std::ranges::stable_sort(
      survey.suspects, std::greater(), [](const Suspect& suspect) {
        return std::pair(suspect.finding.suspicion, suspect.process);
      });
  const Suspect& culprit = survey.suspects.front();
  Diagnosis diagnosis = {.summary = Summarize(survey.processes[culprit.process],
                                              culprit.finding.report)};

  std::map<size_t, std::vector<ThreadReport>> kept;
  size_t kept_threads = 0;
  for (Suspect& suspect : survey.suspects) {
    if (kept_threads == kMaxDiagnosedThreads ||
        (kept.size() == kMaxDiagnosedProcesses &&
         !kept.contains(suspect.process))) {
      diagnosis.truncated = true;
      continue;
    }
    kept[suspect.process].push_back(std::move(suspect.finding.report));
    ++kept_threads;
  }
  for (auto& [process, threads] : kept) {
    std::ranges::sort(threads, {}, &ThreadReport::tid);
    diagnosis.processes.push_back(std::move(survey.processes[process]));
    diagnosis.processes.back().threads = std::move(threads);
  }
  return diagnosis;
}

Diagnosis DiagnoseThread(pid_t tid) {
  const pid_t pid = getpid();
  const std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
  const std::optional<Finding> finding = Inspector().Inspect(pid, tid);
  if (!stat || !finding) {
    return {.summary =
                absl::StrCat("thread ", tid, " is not to be found in /proc")};
  }
  return {.summary = absl::StrCat("thread ", tid, " ", finding->report.phrase),
          .processes = {{pid, stat->parent, stat->name, {finding->report}}}};
}

}  // namespace drover::process
