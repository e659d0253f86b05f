// Supplies a command's standard input from its job's attached client.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "drover/v1/worker_channel.pb.h"
#include "server/process/command.h"
#include "server/process/launch/helper.h"

namespace drover::worker {

// A client on the same machine passes its own descriptor over a Unix socket, so
// the command consumes only what it reads. Otherwise the input is requested
// piece by piece through the master, and passed to the command's helper. If the
// input is cut short, a command that reads up to the cut fails, so that it
// never takes a part for the whole.
//
// Open, SetHelper, Update and Finish are called on the attempt's slot. The
// other methods are thread-safe and never block.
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

  // Waits for the client, and sets up the input of `command`, which must have a
  // Keeping. Its descriptors are valid until Finish. Returns CANCELLED after
  // Stop. Any other error says why the command must not run.
  absl::Status Open(process::Command& command);
  // Takes the place of Open for a command that is taken over. `kept` is its
  // Keeping::descriptor.
  void Reopen(const process::Helper& helper, Descriptor kept);
  void SetHelper(std::shared_ptr<const process::Helper> helper);
  // Acts on a change in the helper's state.
  void Update();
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
  // This is saved for a takeover, so add new values at the end.
  enum class Source : uint8_t { kNone, kShared, kStream, kUnreadable };

  // Gets the client's own descriptor. Returns false if the client's socket
  // cannot be reached or gives no descriptor.
  absl::StatusOr<bool> OpenShared();
  // Waits for the first piece, which shows whether the input can be had.
  absl::Status OpenStream();
  absl::Status OpenUnreadable();

  // The offset of the piece that the helper would take now.
  std::optional<int64_t> WantedByHelper() const DROVER_REQUIRES(mutex_);
  // Passes the helper what it wants, if that is here. Returns true if the
  // client should be asked for it instead.
  bool Supply() DROVER_REQUIRES(mutex_);
  bool stopped() const;

  const v1::Assignment& assignment_;
  const Callbacks callbacks_;
  std::atomic<bool> opening_{false};

  Source source_ = Source::kNone;
  // What the command reads, unless the input is streamed.
  Descriptor input_;
  // The connection to a client that has passed its descriptor.
  Descriptor socket_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  // Set only for a streamed input.
  std::shared_ptr<const process::Helper> helper_ DROVER_GUARDED_BY(mutex_);
  bool awaits_first_piece_ DROVER_GUARDED_BY(mutex_) = false;
  // A piece that has not been passed on.
  std::optional<v1::InputPiece> piece_ DROVER_GUARDED_BY(mutex_);
  // The offset for which the client need not be asked again at once.
  std::optional<int64_t> requested_ DROVER_GUARDED_BY(mutex_);
  // Why the input was cut short, if it was.
  std::string problem_ DROVER_GUARDED_BY(mutex_);
  bool detached_ DROVER_GUARDED_BY(mutex_) = false;
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover::worker
