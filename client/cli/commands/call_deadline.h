// Timers that work with stop tokens: a sleep that can be stopped, and a
// deadline for calls to the server.
#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <thread>

#include "client/session.h"

namespace drover::cli {

// Sleeps until `time`. Returns false, at once, if `stop` is requested.
bool SleepUntil(std::chrono::steady_clock::time_point time,
                const std::stop_token& stop);

// Provides a stop token that is stopped at a deadline, which cancels the calls
// that were given the token.
class CallDeadline {
 public:
  // Without a deadline the token is never stopped. If `confirm` is given, it is
  // called on another thread at the deadline, and can return false to let the
  // calls go on.
  explicit CallDeadline(client::Deadline deadline,
                        std::function<bool()> confirm = {});

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread timer_;
};

}  // namespace drover::cli
