// What the inspection of a process and its threads finds. All strings here are
// raw bytes chosen by the job: escape them for Protobuf, a log or a terminal.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "server/process/diagnose/stack.h"

namespace drover::process {

// A longer path is cut.
inline constexpr size_t kMaxDiagnosedPathBytes = 512;

// What one thread is doing. A field that does not apply, or that /proc would
// not show, is empty or 0.
struct ThreadReport {
  pid_t tid = 0;
  std::string name;
  char state = '?';          // As in ps: R, S, D, T, t, Z.
  std::string system_call;   // "openat"; a number if it has no known name.
  std::string wait_channel;  // "wait_for_partner"; varies by kernel.
  std::string path;          // The file that the thread waits on.
  std::string mount_point;   // The mount that holds that file.
  std::string file_system;   // That mount's type, such as "nfs4".
  std::string peer;          // "10.0.0.7:5432", "[::1]:80", "unix:/run/x".
  pid_t lock_holder = 0;     // The holder of the file lock that it waits for.
  std::string phrase;        // "is opening /mnt/a.tif on an nfs4 mount".
  std::vector<StackFrame> stack;
};

// The thing that a job hangs on. It is the same for all jobs that hang on it.
struct HangCause {
  enum class Kind { kNone, kMount, kPeer, kLock, kFile, kStackFrame };

  Kind kind = Kind::kNone;
  std::string name;
};

// What a thread is doing, in order from the least likely cause of its job's
// hang to the most likely.
enum class WaitKind {
  kEnded,
  kWaitsForChildOrThread,  // That child or thread is the likelier cause.
  kIdle,                   // Waits for an event or a signal.
  kWaitsOnPipe,            // The process at the other end is likelier.
  kUnexplained,
  kWaitsOnCondition,
  kInEventLoop,  // No other process can wake it.
  kSleeping,
  kWaitsOnFullPipe,
  kWaitsForInput,
  kWaitsOnQuietPeer,  // The peer may have answered all that it was asked.
  kWaitsOnMutex,
  kPollsLock,
  kRunning,
  kWaitsOnPeer,
  kWaitsOnFile,
  kWaitsOnFileLock,
  kDeadlocked,
  kStopped,
  kWaitsOnStorage,
};

// The phrase for a wait of which no more is known.
inline constexpr char kEventWait[] = "is waiting for an event";

// A thread that another waits for. A `tid` of 0 means any thread of `pid`.
struct Awaited {
  pid_t pid = 0;
  pid_t tid = 0;
};

struct InspectedThread {
  pid_t pid = 0;
  ThreadReport report;
  WaitKind wait_kind = WaitKind::kUnexplained;
  HangCause cause;
  std::vector<Awaited> awaited;
  // The wait has no timeout, and nothing but a thread in `awaited` can end it.
  bool depends_on_awaited = false;
  // A language's runtime has named `awaited`.
  bool reported_by_runtime = false;
  bool has_timeout = false;
  bool reads_input = false;  // It waits on its standard input or a terminal.
  bool unsure = false;       // Its phrase or its cause is a guess.
  // How often it had gone to sleep when the inspection began.
  uint64_t sleeps = 0;
};

struct InspectedProcess {
  pid_t pid = 0;
  pid_t parent = 0;
  std::string name;
  std::vector<std::string> arguments;  // See FormatCommandLine.
  bool outside_job = false;
  bool has_all_threads = false;
  bool has_runtime_stacks = false;  // See ProcessStacks::from_runtime.
  std::vector<InspectedThread> threads;
};

}  // namespace drover::process
