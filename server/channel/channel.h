// A channel is the two-way stream of batches between one worker and one master.
// This file has its limits and interfaces. The messages, and the rules for
// them, are in worker_channel.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover {

// A sender stops adding to a batch once it has this many bytes, which leaves
// room under kMaxMessageBytes for the last item that it added.
inline constexpr size_t kFullBatchBytes = size_t{1} << 20;
inline constexpr size_t kMaxMessageBytes = size_t{3} << 20;
// How much output a worker may have unacknowledged. This also bounds how much
// one worker's output adds to a commit.
inline constexpr size_t kOutputCreditBytes = size_t{2} << 20;
inline constexpr size_t kMaxOutputChunkBytes = size_t{256} << 10;
// A mark (v1::OrderMark) records how the two output streams were interleaved.
inline constexpr int kMaxMarksPerChunk = 16'384;
// Leftovers are the processes that outlive a command, and are killed.
inline constexpr int kMaxNamedLeftovers = 16;
inline constexpr size_t kMaxDiagnosisBytes = size_t{256} << 10;
inline constexpr int32_t kMaxCreditRunning = 131'072;
inline constexpr int32_t kMaxCreditAhead = 65'536;

// The receiving end of one direction of a channel. Both methods are
// thread-safe, do not block, and never call back into the sender, so they may
// be called under a lock. The protocol's credit bounds how much can queue up.
template <typename Message>
class Inbox {
 public:
  virtual ~Inbox() = default;

  // Delivers messages in order. Messages that are sent after Close are dropped.
  virtual void Send(Message message) = 0;

  // Ends the channel, and tells the receiver why. Only the first call counts.
  // INVALID_ARGUMENT means that the worker has broken the protocol.
  virtual void Close(absl::Status reason) = 0;
};

using MasterInbox = Inbox<v1::WorkerMessage>;
using WorkerInbox = Inbox<v1::MasterMessage>;

// A master, as something that a worker can connect to. A master in the same
// process implements this itself, so its channel is just the two inboxes.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // Opens a channel without blocking, and returns the inbox to send to. If the
  // channel fails, now or later, the `worker` inbox is closed.
  virtual std::shared_ptr<MasterInbox> Open(
      std::shared_ptr<WorkerInbox> worker) = 0;
};

}  // namespace drover
