// The types through which the master answers a call later, so that a waiting
// call holds no thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/model/ids.h"

namespace drover {

// The callback that receives a call's result. It is called exactly once, on any
// thread, possibly before the function that took it returns, and never under a
// lock. It must not block.
template <typename T>
using Done = std::function<void(absl::StatusOr<T>)>;

// A handle to a call that may take arbitrarily long. Thread-safe.
class PendingCall {
 public:
  virtual ~PendingCall() = default;

  // Ends the call with CANCELLED, unless it has ended already.
  virtual void Cancel() = 0;
};

// A streaming call. Each message is made only when it is asked for, so a slow
// client causes no backlog. The owner must call Cancel when it is finished with
// the stream.
template <typename Message>
class Stream : public PendingCall {
 public:
  // Gives `done` the next message, or nullopt at the end of the stream. Do not
  // call it again before `done` has run.
  virtual void Next(Done<std::optional<Message>> done) = 0;
};

// The jobs that a call waits for.
struct AwaitedJobs {
  bool empty() const { return ids.empty() && attachment.empty(); }

  std::vector<JobId> ids;
  // If this is not empty, the call also waits for that attachment's jobs.
  std::string attachment;
};

inline absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down");
}

}  // namespace drover
