// The timings that a worker derives from the length of a master's lease.
#pragma once

#include <algorithm>
#include <chrono>

#include "drover/pool/task.h"

namespace drover::worker {

// A master gives a worker's jobs to others when it has heard nothing for a
// whole lease, so the worker must stop them sooner. `stop_after` and
// `kill_after` count from the sending of the last message that the master has
// answered, which is no later than the start of the master's own count.
struct LeaseTerms {
  LeaseTerms(pool::Duration lease, pool::Duration kill_grace)
      : heartbeat(lease / 16),
        silence_timeout(
            std::max<pool::Duration>(lease / 5, std::chrono::seconds(1))),
        kill_after(lease -
                   std::max(lease / 16,
                            std::min<pool::Duration>(
                                lease / 4, std::chrono::milliseconds(500)))),
        stop_after(kill_after - std::min(kill_grace, lease / 16)) {}

  // The longest time between two messages that ask for an acknowledgement.
  pool::Duration heartbeat;
  // A channel that is silent for this long is reopened. When a network comes
  // back, a new connection gets through sooner than TCP's retransmissions do.
  pool::Duration silence_timeout;
  // When to send SIGKILL, so that the processes are gone before their job runs
  // elsewhere. The margin is a sixteenth of the lease, but at least 500 ms or,
  // for a very short lease, a quarter of it.
  pool::Duration kill_after;
  // When to send SIGTERM, or to trigger a handler's stop token.
  pool::Duration stop_after;
};

}  // namespace drover::worker
