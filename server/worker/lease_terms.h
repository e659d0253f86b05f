#pragma once

#include <algorithm>
#include <chrono>

#include "drover/pool/task.h"

namespace drover::worker {

// What a master's lease means for a worker. `stop_after` and `kill_after` count
// from the sending of the last message that the master has answered, which is
// no later than when the master's own count began.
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

  // The longest time between two messages that ask for an answer.
  pool::Duration heartbeat;
  // A channel that is silent for this long is opened anew, which gets through
  // sooner than TCP's retransmissions do when a network comes back.
  pool::Duration silence_timeout;
  // SIGKILL, early enough for a tree to be gone when its job runs elsewhere.
  pool::Duration kill_after;
  // SIGTERM, or a handler's token.
  pool::Duration stop_after;
};

}  // namespace drover::worker
