// Gives a job on this machine the very descriptor that is this process's
// standard input, so that it takes only what it reads.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Listens at an abstract Unix socket. A worker sends the attachment's name, and
// gets one byte, a Result.InputUse, with the descriptor unless that is SPENT.
// When its attempt has ended it sends one byte, and gets the InputUse again.
// Thread-safe.
class SharedInput {
 public:
  // Only a worker that knows `secret` is answered.
  static absl::StatusOr<std::unique_ptr<SharedInput>> Offer(std::string secret);
  ~SharedInput();

  const std::string& socket_name() const { return socket_name_; }
  // Whether a worker has taken the descriptor.
  bool taken() const { return taken_; }
  // What all attempts so far have done to the input.
  v1::Result::InputUse UseSoFar();

 private:
  explicit SharedInput(std::string secret);

  void Serve();
  // Answers one message. `authenticated` says whether the first has come. False
  // if the connection should be closed.
  bool Answer(int connection, bool authenticated);
  // Makes the input ready for an attempt, if it can be.
  v1::Result::InputUse PrepareForAttempt();

  const std::string secret_;
  const std::string socket_name_;
  // Where a file began. None for what cannot be read again.
  const std::optional<off_t> start_;
  Descriptor listener_;
  Descriptor stop_;
  std::atomic<bool> taken_ = false;

  Mutex mutex_;
  bool was_read_ DROVER_GUARDED_BY(mutex_) = false;
  // These two show whether a pipe has been read from.
  Descriptor reads_ DROVER_GUARDED_BY(mutex_);
  int bytes_waiting_ DROVER_GUARDED_BY(mutex_) = 0;

  std::thread thread_;
};

}  // namespace drover::cli
