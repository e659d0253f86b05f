// Passes this process's standard input descriptor to a job on the same machine.
// The job then consumes only the bytes that it reads, as it would in a shell.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Listens on an abstract Unix socket, with its own thread. Thread-safe.
//
// A worker connects and sends the secret. The reply is one byte, a
// Result.InputUse. It carries the descriptor unless it is SPENT (read already,
// and not replayable). When the attempt has ended, the worker sends one byte
// and gets the InputUse again.
class SharedInput {
 public:
  // `secret` is the attachment's name. Only a worker that sends it is answered.
  explicit SharedInput(std::string secret);

  absl::Status Listen();

  const std::string& socket_name() const { return socket_name_; }
  // Whether a worker has taken the descriptor.
  bool taken() const { return taken_; }
  // Says whether any attempt has read from the input and, if so, whether the
  // input can be replayed.
  v1::Result::InputUse UseSoFar();

 private:
  void Serve(const std::stop_token& stop);
  // Answers one message. Unless the connection is `authenticated`, the message
  // must be the secret. Returns false if the connection should be closed.
  bool Answer(int connection, bool authenticated);
  // Rewinds a file, or starts watching any other input for reads. Returns what
  // the earlier attempts did to the input.
  v1::Result::InputUse PrepareForAttempt();

  const std::string secret_;
  const std::string socket_name_;
  // The file offset at which the input began. Not set for a pipe or any other
  // input that cannot be read again.
  const std::optional<off_t> start_;
  Descriptor listener_;
  Descriptor stop_eventfd_;
  std::atomic<bool> taken_ = false;

  Mutex mutex_;
  bool was_read_ DROVER_GUARDED_BY(mutex_) = false;
  // A pipe has been read from if this inotify descriptor has an event, or if
  // the pipe holds fewer bytes than when it was first handed over.
  Descriptor read_events_ DROVER_GUARDED_BY(mutex_);
  int bytes_at_handover_ DROVER_GUARDED_BY(mutex_) = 0;

  std::jthread thread_;
};

}  // namespace drover::cli
