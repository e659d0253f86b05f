// Measures the work of the processes outside a job that the job waits for: a
// local server, or the holder of a file lock.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "server/process/diagnose/socket_diag.h"
#include "server/process/progress/progress_rule.h"
#include "server/process/progress/sampler.h"

namespace drover::process {

class AwaitedWork {
 public:
  // `window` is as in ProgressRule.
  explicit AwaitedWork(std::chrono::nanoseconds window) : window_(window) {}

  // Takes a sample, and returns whether any awaited process has made progress.
  bool Sample(const Waits& waits);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Role {
    kServer,
    // A server that has not read the job's request, and so is more likely to
    // be working for others.
    kServerYetToRead,
    kLockHolder,
  };

  struct Outsider {
    Outsider(pid_t pid, Role role, std::chrono::nanoseconds window);

    bool MadeProgress();

    const Role role;
    TreeSampler sampler;
    ProgressRule rule;
  };

  // Brings `outsiders_` and `servers_sockets_` up to date.
  void Search(const Waits& waits);
  // Whether a server has read more of what the job sent, which the kernel may
  // have acknowledged long ago.
  bool ServersRead();

  const std::chrono::nanoseconds window_;
  std::optional<Clock::time_point> searched_at_;
  std::map<pid_t, Outsider> outsiders_;
  // The servers' ends of the TCP connections on which the job awaits an answer.
  std::vector<TcpSocket> servers_sockets_;
};

}  // namespace drover::process
