#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>

#include "client/base/mutex.h"

namespace drover::process {

// The handle by which other threads stop, sample and diagnose one command.
// Make one (it costs no system call), share it, and pass it to Launcher::Run
// exactly once; it must outlive that call.
//
// Thread-safe. Its methods never wait for the command, a callback or a file
// system, and may be called before, during and after Run.
class Execution {
 public:
  // Sends `signal` and SIGCONT to the whole tree, and SIGKILL to what is left
  // after `grace`; with no grace, SIGKILL at once. A later call can only bring
  // the SIGKILL forward. Before Run, it makes Run start nothing and answer
  // kSignalled with SIGTERM. After Run, it does nothing.
  // What outlives the main process after another signal gets SIGTERM too.
  void Stop(std::chrono::milliseconds grace, int signal = SIGTERM);

  // Sends SIGSTOP or SIGCONT to the whole tree, now or as soon as there is one.
  // After Stop, it does nothing.
  void SetSuspended(bool suspended);
  bool suspended() const;

  // The helper process, whose descendants are the command's tree. Set from
  // before the spawn, which may hang, until the tree is gone.
  std::optional<pid_t> helper_pid() const;

  // Whether Stop has been called.
  bool stopped() const;

 private:
  friend class Helper;

  // Whether it has ever been stopped or suspended.
  bool ever_signalled() const;

  mutable Mutex mutex_;
  // When the tree gets SIGKILL. Stop sets it.
  std::optional<std::chrono::steady_clock::time_point> kill_at_
      DROVER_GUARDED_BY(mutex_);
  bool was_suspended_ DROVER_GUARDED_BY(mutex_) = false;
  bool suspended_ DROVER_GUARDED_BY(mutex_) = false;
  int helper_socket_ DROVER_GUARDED_BY(mutex_) = -1;  // Not owned.
  std::optional<pid_t> helper_pid_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::process
