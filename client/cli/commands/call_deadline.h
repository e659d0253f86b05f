// Ends calls that are still running at a deadline.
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

class CallDeadline {
 public:
  // Without a deadline it does nothing. If there is a `confirm`, that is called
  // at the deadline, on another thread, and may spare the calls.
  explicit CallDeadline(client::Deadline deadline,
                        std::function<bool()> confirm = {});

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread timer_;
};

}  // namespace drover::cli
