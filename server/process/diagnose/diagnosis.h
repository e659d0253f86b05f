#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <vector>

#include "server/process/execution.h"

namespace drover::process {

// A diagnosis keeps the likeliest culprits within these limits.
inline constexpr size_t kMaxDiagnosedProcesses = 32;
inline constexpr size_t kMaxDiagnosedThreads = 64;  // Over all processes.
inline constexpr size_t kMaxDiagnosedPathBytes = 512;

// What one thread is doing. A field that does not apply, or that /proc would
// not show, is empty or 0. Here and below, strings are raw bytes chosen by the
// job: escape them for Protobuf, a log or a terminal.
struct ThreadReport {
  pid_t tid = 0;
  std::string name;
  char state = '?';          // As in ps: R, S, D, T, t, Z.
  std::string system_call;   // "openat"; a number if it has no known name.
  std::string wait_channel;  // "wait_for_partner"; varies by kernel.
  std::string path;          // The file that it waits on,
  std::string mount_point;   // the mount that holds that file,
  std::string file_system;   // and the mount's type: "nfs4".
  std::string peer;          // "10.0.0.7:5432", "[::1]:80", "unix:/run/x".
  pid_t lock_holder = 0;     // The process with the file lock that it wants.
  std::string phrase;        // "is opening /mnt/a.tif on an nfs4 mount".
};

struct ProcessReport {
  pid_t pid = 0;
  pid_t parent = 0;  // Of a root of the tree, a process that is not listed.
  std::string name;
  std::vector<ThreadReport> threads;
};

struct Diagnosis {
  // The likeliest culprit, never empty, with no full stop:
  // "convert (pid 811) is opening /mnt/scans/a.tif on an nfs4 mount".
  std::string summary;
  // Parents come before their children.
  std::vector<ProcessReport> processes;
  // Whether the limits left a process or thread out.
  bool truncated = false;
};

// Both functions may be called from any thread, and take a few milliseconds.
// They read only /proc and never touch what the job waits on, but the kernel
// can hold up a read of /proc: call them where a hang is survivable.

// Describes a command's tree, also while its spawn hangs. With no tree (before
// and after Run), `processes` is empty and `summary` says so.
Diagnosis DiagnoseTree(const Execution& execution);

// Describes one thread of this process, by its gettid(): one process with one
// thread, and a summary like "thread 812 is waiting for 10.0.0.7:5432 to send".
Diagnosis DiagnoseThread(pid_t tid);

}  // namespace drover::process
