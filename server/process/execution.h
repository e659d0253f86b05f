// Execution lets other threads stop, suspend, sample and diagnose a running
// command.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>

#include "absl/functional/function_ref.h"
#include "client/base/mutex.h"
#include "server/process/protocol.h"

namespace drover::process {

// A handle on one run of a command. Create one (that costs no system call),
// share it with other threads, and pass it to Launcher::Run exactly once. It
// must outlive that call.
//
// Thread-safe. Its methods never wait for the command, a callback or a file
// system, and may be called before, during and after Run.
class Execution {
 public:
  // Sends `signal` and SIGCONT to the whole tree, then SIGKILL to whatever is
  // left after `grace`. With no grace, it sends SIGKILL at once. If `signal` is
  // not SIGTERM, processes that outlive the main one get SIGTERM too. A later
  // call can only bring the SIGKILL forward.
  //
  // Called before Run, it makes Run start nothing and return kSignalled with
  // SIGTERM. Called after Run, it does nothing.
  void Stop(std::chrono::milliseconds grace, int signal = SIGTERM);

  // Sends SIGSTOP or SIGCONT to the whole tree, now or as soon as there is one.
  // After Stop, it does nothing.
  void SetSuspended(bool suspended);
  bool suspended() const;

  // Returns the helper process, whose descendants are the command's tree. It is
  // set from before the spawn, which may hang, until the tree is gone.
  std::optional<pid_t> helper_pid() const;

  // Whether Stop has been called.
  bool stopped() const;

 private:
  friend class CommandRun;

  // Connects to a helper, and calls `send_run` to send it a kRun. Returns 0 or
  // an errno, which is ECANCELED after Stop. Connecting, disconnecting and
  // sending all hold the lock, so a kStop arrives after its own command's kRun
  // and before the next.
  int Connect(pid_t helper, int socket, absl::FunctionRef<int()> send_run);
  // Connects to a helper that has its command already, and tells it of the
  // earlier calls to Stop and SetSuspended.
  void Reconnect(pid_t helper, int socket);
  void Disconnect();
  // These do nothing unless a helper is connected.
  void SendStop(std::chrono::milliseconds grace) DROVER_REQUIRES(mutex_);
  void SendToHelper(const Message& message) DROVER_REQUIRES(mutex_);

  mutable Mutex mutex_;
  // When the tree gets SIGKILL. Stop sets it.
  std::optional<std::chrono::steady_clock::time_point> kill_at_
      DROVER_GUARDED_BY(mutex_);
  int stop_signal_ DROVER_GUARDED_BY(mutex_) = 0;
  bool suspended_ DROVER_GUARDED_BY(mutex_) = false;
  // The helper's socket while the command runs, else -1. The Helper owns it.
  int helper_socket_ DROVER_GUARDED_BY(mutex_) = -1;
  std::optional<pid_t> helper_pid_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
