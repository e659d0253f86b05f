// The loop that a helper runs while its command has processes.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>

#include "server/process/launch/command_streams.h"
#include "server/process/launch/progress_line.h"
#include "server/process/launch/server_link.h"
#include "server/process/launch/shared_state.h"

namespace drover::process {

// How long a helper or the zygote waits for its trees to die once no server
// will ask for them. A process that is left by then has SIGKILL pending, and
// will never run again.
inline constexpr std::chrono::milliseconds kShutdownWait =
    std::chrono::seconds(2);

// Supervises one command's tree until it is gone: reaps its processes, moves
// its input, output and progress lines, and applies the server's signals and
// the lease.
class TreeSupervisor {
 public:
  struct Parts {
    SharedState& state;
    ServerLink& link;
    const HeldForServer& held;
    std::array<OutputPipe, 2>& outputs;
    InputPipe& input;
    int progress_reader;
    // A signalfd for SIGCHLD.
    int child_signals;
  };

  TreeSupervisor(const Parts& parts, pid_t main_process)
      : parts_(parts),
        main_process_(main_process),
        lease_(parts.held.lease.get()) {}

  // Returns how the command ended. If the link has given up, the tree may not
  // be gone yet.
  ExitReport Run();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point NextDeadline() const;
  void CheckDeadlines();
  void HandleServerMessage();
  void KillWithin(std::chrono::milliseconds grace);
  void Kill();
  void SetSuspended(bool suspended);
  // Reaps every child that has exited. Returns whether any child is left.
  bool Reap();
  // Moves the output of the pipes that are readable or were blocked.
  void MoveOutput(bool stdout_readable, bool stderr_readable);
  void DrainOutput();
  void HandleSpoolError(int error);
  void ReadProgress();

  const Parts parts_;
  // Unset once the main process has been reaped.
  std::optional<pid_t> main_process_;
  const Lease* lease_;  // Null if there is none or it has run out.
  // When to send the next SIGKILL. Set once the tree is being stopped.
  std::optional<Clock::time_point> kill_at_;
  // When to stop waiting for the tree. Set once the link has given up.
  std::optional<Clock::time_point> abandon_at_;
  // SIGKILL is repeated until the tree is gone, with a pause that doubles.
  std::chrono::milliseconds kill_repeat_{5};
  bool sigterm_after_main_ = false;
  // The shared state has changed since the server was last notified.
  bool has_news_ = false;
  LatestLine progress_;
  ExitReport exit_report_;
};

}  // namespace drover::process
