// Ends calls that are still running at a deadline.
#pragma once

#include <functional>
#include <stop_token>
#include <thread>

#include "client/session.h"

namespace drover::cli {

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
