// The stacks of a process, as a diagnosis uses them. server/process/stacks/
// takes them.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace drover::process {

// A diagnosis has stacks for its likeliest threads, within these limits.
inline constexpr size_t kMaxProcessesWithStacks = 4;
inline constexpr size_t kMaxThreadsWithStacks = 8;
inline constexpr size_t kMaxStackFrames = 32;
// Native stacks are taken of at most this many threads of each process.
inline constexpr size_t kMaxNativeStacks = 32;

// The strings are raw bytes. A field that is not known is empty or 0.
struct StackFrame {
  std::string function;
  std::string file;
  int line = 0;
  std::string module;  // The program or library of a native frame.
  // It is part of a language's runtime or of an installed library, and so not
  // the user's own code.
  bool library = false;
};

struct ThreadStack {
  std::vector<StackFrame> frames;  // The innermost call comes first.
  // The thread that holds the lock which this one waits for, if the language's
  // runtime says so.
  pid_t lock_owner = 0;
};

struct ProcessStacks {
  // The frames are those of a language such as Python, and not native ones. The
  // threads that are missing then belong to its runtime.
  bool from_runtime = false;
  std::map<pid_t, ThreadStack> by_thread;
};

struct StackRequest {
  pid_t pid = 0;
  // The threads whose native stacks are wanted. A runtime gives all its own.
  std::vector<pid_t> tids;
  // The mount point that the job hangs on, or empty. Its files are left alone.
  std::string dead_mount;
};

// Returns the stacks of a process as far as they can be had. It may take
// seconds.
using StackTaker = std::function<ProcessStacks(const StackRequest&)>;

}  // namespace drover::process
