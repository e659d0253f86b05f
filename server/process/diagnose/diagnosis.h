// Diagnoses a hang: reports what each thread of a command, or a handler's
// thread, is waiting for, who waits for whom, and the likeliest culprit.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <vector>

#include "server/process/diagnose/stack.h"
#include "server/process/diagnose/thread_report.h"
#include "server/process/execution.h"

namespace drover::process {

// A diagnosis keeps the likeliest culprits within these limits.
inline constexpr size_t kMaxDiagnosedProcesses = 32;
inline constexpr size_t kMaxDiagnosedThreads = 64;  // Over all processes.
inline constexpr size_t kMaxChainLinks = 16;

// As in ThreadReport, the strings here and in Diagnosis are raw bytes.
struct ProcessReport {
  pid_t pid = 0;
  pid_t parent = 0;  // It may be missing from the diagnosis.
  std::string name;
  std::vector<ThreadReport> threads;
  std::string command_line;  // Its secrets are masked.
};

// One link in the chain of who waits for whom.
struct Wait {
  pid_t pid = 0;
  pid_t tid = 0;  // It is 0 if the link is about the process as a whole.
  std::string command_line;
  std::string phrase;
  bool outside_job = false;
};

struct Diagnosis {
  // A sentence with no full stop that names the likeliest culprit, such as
  // "convert (pid 811) is opening /mnt/a.tif on an nfs4 mount". Never empty.
  std::string summary;
  // Parents come before their children.
  std::vector<ProcessReport> processes;
  // Whether the limits left a process or thread out.
  bool truncated = false;
  HangCause cause;
  // It begins at the job's main process, and each link waits for the next.
  std::vector<Wait> chain;
  // The last link waits for an earlier one, and nothing else can wake them.
  bool deadlock = false;
  // The summary is a best guess, and says so.
  bool unsure = false;
};

// Stacks take longer than the rest of a diagnosis, and taking a Java stack
// makes the job's own process do some work.
enum class Depth { kWithoutStacks, kWithStacks };

// What a diagnosis may use besides /proc.
struct DiagnosisAids {
  // The ends of a command's output, in which a prompt may be found.
  std::string last_stdout;
  std::string last_stderr;
  // The values of its environment that must not show in a command line.
  std::vector<std::string> secrets;
  // If it is empty, the diagnosis has no stacks.
  StackTaker take_stacks;
};

// Both functions may be called from any thread, and without stacks take a few
// milliseconds. They never touch the file, mount or peer that the job waits on.
// But they read /proc, which can block, so call them on a thread that is
// allowed to hang.

// Diagnoses a command's tree, even while its spawn hangs. Before and after Run
// there is no tree, so `processes` is empty and `summary` says so.
Diagnosis DiagnoseTree(const Execution& execution, const DiagnosisAids& aids);

// Diagnoses the thread of this process whose gettid() is `tid`. The summary
// reads like "thread 812 is waiting for 10.0.0.7:5432 to send".
Diagnosis DiagnoseThread(pid_t tid, const DiagnosisAids& aids);

}  // namespace drover::process
