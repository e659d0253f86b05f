// A deadline for calls to the server.
#pragma once

#include <functional>
#include <stop_token>
#include <thread>

#include "client/base/sleep.h"
#include "client/session.h"

namespace drover::cli {

// At a deadline, cancels the calls that were given its stop token.
class CallDeadline {
 public:
  // Without a deadline the token is never stopped. If `confirm` is given, it is
  // called on another thread at the deadline, and can return false to let the
  // calls go on.
  explicit CallDeadline(client::Deadline deadline,
                        const std::function<bool()>& confirm = {}) {
    if (!deadline) return;
    timer_ = std::jthread([=, this](const std::stop_token& destroyed) {
      if (SleepUntil(*deadline, destroyed) && (!confirm || confirm()))
        source_.request_stop();
    });
  }

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread timer_;
};

}  // namespace drover::cli
