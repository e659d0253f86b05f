#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover::worker {

// The standard input that a command gets from its attached client.
//
// A client on this machine hands over its own descriptor, so the command takes
// only what it reads. Otherwise the input is asked for piece by piece through
// the master, and written to a pipe. A command is never left to take input that
// is cut short for the whole of it.
//
// Open and Finish are for the attempt's slot. The rest is thread-safe and never
// blocks.
class ClientInput {
 public:
  // Both must not block.
  struct Callbacks {
    // wanted() has a new value.
    std::function<void()> on_wanted;
    // The command has read all that it will get, and must be stopped.
    std::function<void()> on_lost;
  };

  // The assignment must outlive this.
  ClientInput(const v1::Assignment& assignment, Callbacks callbacks)
      : assignment_(assignment), callbacks_(std::move(callbacks)) {}

  // Waits for the client, and gives a descriptor that is good until Finish.
  // CANCELLED after Stop; any other error says why the command must not run.
  absl::StatusOr<int> Open();
  // Once the command has ended, adds what became of the input.
  void Finish(v1::Result& result);

  void Receive(v1::InputPiece piece);
  // The client has gone.
  void Detach();
  // Ends the wait in Open.
  void Stop();

  // The offset of the piece to ask the client for, if there is one.
  std::optional<int64_t> wanted() const;
  // Whether Open is waiting.
  bool opening() const { return opening_; }

 private:
  // Gives nothing if the client cannot be reached at its socket.
  absl::StatusOr<std::optional<int>> OpenShared();
  absl::StatusOr<int> OpenStream();
  absl::StatusOr<int> OpenUnreadable();

  void RequestPiece(int64_t offset);
  // None after Stop. If the client has gone, the piece has a problem.
  std::optional<v1::InputPiece> AwaitPiece();
  // On its own thread: writes this piece and the later ones to the pipe.
  void PumpPipe(v1::InputPiece piece);
  // Each gives false after Stop.
  bool WriteToPipe(std::string_view bytes);
  bool AwaitEmptyPipe();
  bool stopped() const;

  const v1::Assignment& assignment_;
  const Callbacks callbacks_;
  std::atomic<bool> opening_{false};

  // What the command reads.
  Descriptor input_;
  // To a client that has handed over its descriptor.
  Descriptor socket_;
  bool unreadable_ = false;

  // The feeding thread's, while there is one.
  Descriptor pipe_writer_;
  v1::Result::InputUse use_ = v1::Result::INPUT_USE_UNSPECIFIED;
  std::string problem_;
  // Wakes that thread from a write.
  Descriptor wake_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::optional<int64_t> wanted_ DROVER_GUARDED_BY(mutex_);
  std::optional<v1::InputPiece> piece_ DROVER_GUARDED_BY(mutex_);
  bool detached_ DROVER_GUARDED_BY(mutex_) = false;
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;

  std::thread pump_thread_;
};

}  // namespace drover::worker
