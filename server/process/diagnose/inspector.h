// Works out from /proc what one thread is waiting for, and puts that into
// words, such as "is opening /mnt/a.tif on an nfs4 mount".
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/peers.h"

namespace drover::process {

// A longer path is cut.
inline constexpr size_t kMaxDiagnosedPathBytes = 512;

// What one thread is doing. A field that does not apply, or that /proc would
// not show, is empty or 0. The strings are raw bytes chosen by the
// job: escape them for Protobuf, a log or a terminal.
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
};

// What a thread is doing, in order from the least likely cause of its job's
// hang to the most likely.
enum class WaitKind {
  kEnded,
  kWaitsForChildOrThread,  // That child or thread is the likelier cause.
  kIdle,                   // Waits for an event or a signal.
  kWaitsOnPipe,
  kSleeping,
  kUnexplained,
  kWaitsOnCondition,
  kWaitsOnMutex,
  kPollsPeer,
  kRunning,
  kWaitsOnPeer,
  kWaitsOnFile,
  kWaitsOnFileLock,
  kStopped,
  kWaitsOnStorage,
};

struct InspectedThread {
  ThreadReport report;
  WaitKind wait_kind = WaitKind::kUnexplained;
};

// Use a new inspector for each diagnosis, because it reads each namespace's
// mounts and sockets only once.
class Inspector {
 public:
  // Returns nullopt if the thread has gone.
  std::optional<InspectedThread> Inspect(pid_t pid, pid_t tid);

 private:
  class ThreadInspection;

  // Both caches are keyed by the text of the namespace's link in /proc.
  std::map<std::string, MountTable> mounts_;
  std::map<std::string, PeerTable> peers_;
  // How many more times this diagnosis may pause for 1 ms to tell a busy thread
  // from one that was caught between two waits.
  int pauses_left_ = 10;
};

}  // namespace drover::process
