// What the RPC layer knows of the process that it runs in. Calls about that
// process are answered by it, even if it relays all others to a leader.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "client/base/time.h"

namespace drover {

struct ServerProcess {
  // These two are for ServerStatus.
  std::string version;
  WallTime start_time = Instant::Now().wall;
  // Carries out a Restart that names no worker. It runs on a thread of its own,
  // one call at a time, and may block. Its result is the caller's answer, so it
  // must leave the restart itself to another thread. Destroying the RpcServer
  // waits for this function and sends that answer.
  std::function<absl::Status()> restart;
};

}  // namespace drover
