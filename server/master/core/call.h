// How the master answers without holding its caller's thread.
#pragma once

#include <functional>
#include <optional>

#include "absl/status/statusor.h"

namespace drover {

// Called exactly once, on any thread, perhaps before the call that took it
// returns, and never under a lock. It must not block.
template <typename T>
using Done = std::function<void(absl::StatusOr<T>)>;

// A call that may take for ever. Thread-safe.
class PendingCall {
 public:
  virtual ~PendingCall() = default;

  // Ends it with CANCELLED, unless it has ended already.
  virtual void Cancel() = 0;
};

// Messages are made only when asked for, so a slow reader costs nothing. Cancel
// it when done.
template <typename Message>
class Stream : public PendingCall {
 public:
  // Gives the next message, or none at the end. One at a time.
  virtual void Next(Done<std::optional<Message>> done) = 0;
};

inline absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down");
}

}  // namespace drover
