// A channel joins one worker to one master, and carries batches both ways. The
// messages, and the rules for them, are in worker_channel.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "drover/v1/worker_channel.pb.h"

namespace drover {

// A sender ends a batch once it has this many bytes. One more item still fits
// the protocol's 3 MiB.
inline constexpr size_t kFullBatchBytes = size_t{1} << 20;
inline constexpr size_t kMaxMessageBytes = size_t{3} << 20;
// Also bounds how much one worker's output adds to a commit.
inline constexpr size_t kOutputCreditBytes = size_t{2} << 20;
inline constexpr size_t kMaxOutputChunkBytes = size_t{256} << 10;
inline constexpr int kMaxMarksPerChunk = 16'384;
inline constexpr int kMaxNamedLeftovers = 16;
inline constexpr size_t kMaxDiagnosisBytes = size_t{256} << 10;
inline constexpr int32_t kMaxCreditRunning = 131'072;
inline constexpr int32_t kMaxCreditAhead = 65'536;

// One direction of a channel. Both calls are thread-safe, return without
// blocking, and never call back into the sender, so they may be made under a
// lock. Credit bounds what is queued behind them.
template <typename Message>
class Inbox {
 public:
  virtual ~Inbox() = default;

  // Messages arrive in order. After Close they are dropped.
  virtual void Send(Message message) = 0;

  // Ends the channel, and tells the receiver why. Only the first call counts.
  // INVALID_ARGUMENT means that the worker has broken the protocol.
  virtual void Close(absl::Status reason) = 0;
};

using MasterInbox = Inbox<v1::WorkerMessage>;
using WorkerInbox = Inbox<v1::MasterMessage>;

// A master as a worker sees it. A master in the same process is its own
// endpoint, so the in-process channel is just the two inboxes.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // Opens a channel, without blocking. If that fails, now or later, `worker` is
  // closed.
  virtual std::shared_ptr<MasterInbox> Open(
      std::shared_ptr<WorkerInbox> worker) = 0;
};

}  // namespace drover
