// The master's table of open channels to workers.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/base/mutex.h"
#include "server/channel/channel.h"
#include "server/master/core/input_queue.h"

namespace drover {

// The master's end of one channel.
struct OpenChannel {
  // Sends a message, or buffers it until MarkWelcomed. The Welcome, which
  // answers the worker's Hello, must be a channel's first message, and is sent
  // only when the worker's arrival has been committed. Other threads learn of
  // the worker earlier than that.
  void SendOnceWelcomed(v1::MasterMessage message);
  void MarkWelcomed();

  ChannelId id;
  std::shared_ptr<WorkerInbox> worker;
  // Whether the worker runs in the master's process.
  bool local = false;
  // Identifies the worker's process. Empty until its hello has arrived. Only
  // the scheduler loop's thread uses it.
  std::string instance;
  // The job and ticket of each attempt that the hello listed, whose output the
  // worker may send again. Only that thread uses this, too.
  std::set<std::pair<int64_t, uint32_t>> held_at_hello;

 private:
  Mutex mutex_;
  bool welcomed_ DROVER_GUARDED_BY(mutex_) = false;
  std::vector<v1::MasterMessage> buffered_ DROVER_GUARDED_BY(mutex_);
};

// The table is also the Endpoint that the built-in worker connects to.
// Thread-safe.
class WorkerChannels final : public Endpoint {
 public:
  explicit WorkerChannels(std::shared_ptr<InputQueue> inputs)
      : inputs_(std::move(inputs)) {}

  // Opens a channel, and returns the inbox through which the worker posts to
  // the input queue. `worker` is closed at once if the queue is closed, or if
  // it is a remote worker and there are too many channels.
  std::shared_ptr<MasterInbox> Open(std::shared_ptr<WorkerInbox> worker,
                                    bool local);
  std::shared_ptr<MasterInbox> Open(
      std::shared_ptr<WorkerInbox> worker) override {
    return Open(std::move(worker), /*local=*/true);
  }

  // Returns null if the channel has been closed.
  std::shared_ptr<OpenChannel> Find(ChannelId id);

  // Gives the worker the reason, and posts input::ChannelClosed.
  void Close(ChannelId id, const absl::Status& reason);
  void CloseAll(const absl::Status& reason);

 private:
  const std::shared_ptr<InputQueue> inputs_;
  Mutex mutex_;
  absl::flat_hash_map<ChannelId, std::shared_ptr<OpenChannel>> channels_
      DROVER_GUARDED_BY(mutex_);
  ChannelId last_id_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
