// Supplies a command's standard input from its job's attached client.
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

// A client on the same machine passes its own descriptor over a Unix socket, so
// the command consumes only what it reads. Otherwise the input is requested
// piece by piece through the master, and written to a pipe. If the input is cut
// short, a command that reads up to the cut fails, so that it never takes a
// part for the whole.
//
// Open and Finish are called on the attempt's slot. The other methods are
// thread-safe and never block.
class ClientInput {
 public:
  // Neither callback may block.
  struct Callbacks {
    // Called when wanted() has a new value.
    std::function<void()> on_wanted;
    // Called when the input is cut short and the command has read all that
    // arrived. The command must then be stopped.
    std::function<void()> on_lost;
  };

  // The assignment must outlive this object.
  ClientInput(const v1::Assignment& assignment, Callbacks callbacks)
      : assignment_(assignment), callbacks_(std::move(callbacks)) {}

  // Waits for the client, and returns a descriptor that is valid until Finish.
  // Returns CANCELLED after Stop. Any other error says why the command must not
  // run.
  absl::StatusOr<int> Open();
  // Records in `result` how much of the input was used, or that it was lost.
  // Call it after the command has ended.
  void Finish(v1::Result& result);

  // Accepts a piece from the client, if it is the one that is wanted.
  void Receive(v1::InputPiece piece);
  void NoteClientGone();
  // Ends any wait for the client, such as that in Open.
  void Stop();

  // The offset of the piece to request from the client, if one is needed.
  std::optional<int64_t> wanted() const;
  // Whether Open is waiting.
  bool opening() const { return opening_; }

 private:
  // Gets the client's own descriptor. Returns nothing if the client's socket
  // cannot be reached or gives no descriptor.
  absl::StatusOr<std::optional<int>> OpenShared();
  // Opens a pipe, and starts the thread that writes the client's pieces to it.
  absl::StatusOr<int> OpenStream();
  absl::StatusOr<int> OpenUnreadable();

  void RequestPiece(int64_t offset);
  // Returns the requested piece, or nothing after Stop. If the client has gone,
  // the piece's `problem` says so.
  std::optional<v1::InputPiece> AwaitPiece();
  // The main function of pump_thread_. Writes `piece`, and then the later
  // pieces, to the pipe.
  void PumpPipe(v1::InputPiece piece);
  // These two return false if Finish interrupts them.
  bool WriteToPipe(std::string_view bytes);
  bool AwaitEmptyPipe();
  bool stopped() const;

  const v1::Assignment& assignment_;
  const Callbacks callbacks_;
  std::atomic<bool> opening_{false};

  Descriptor input_;  // The command reads this.
  // The connection to a client that has passed its descriptor.
  Descriptor socket_;
  bool unreadable_ = false;  // input_ comes from OpenUnreadable.

  // Only pump_thread_ uses these three while it runs.
  Descriptor pipe_writer_;
  v1::Result::InputUse use_ = v1::Result::INPUT_USE_UNSPECIFIED;
  std::string problem_;
  // An eventfd by which Finish interrupts pump_thread_.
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
