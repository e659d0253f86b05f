#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "server/process/diagnose/diagnosis.h"
#include "server/process/diagnose/mounts.h"
#include "server/process/diagnose/peers.h"

namespace drover::process {

// How likely a thread is to be why its job hangs, from least to most.
enum class WaitKind {
  kEnded,
  kWaitsForChildOrThread,  // A child or another thread, which is then the
                           // cause.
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

// Finds out what threads are waiting for. Use a new one for each diagnosis: it
// reads each namespace's mounts and sockets once.
class Inspector {
 public:
  // Nothing if the thread has gone.
  std::optional<InspectedThread> Inspect(pid_t pid, pid_t tid);

 private:
  class ThreadInspection;

  // Both by the namespace's link in /proc.
  std::map<std::string, MountTable> mounts_;
  std::map<std::string, PeerTable> peers_;
  // Pauses left for telling a busy thread from one caught between two waits.
  int pauses_left_ = 10;
};

}  // namespace drover::process
