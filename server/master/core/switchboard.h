// The master's ends of its channels, and the queue of all that awaits its loop.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/channel/channel.h"
#include "server/master/core/call.h"
#include "server/scheduler/step.h"

namespace drover {

struct OpenChannel {
  // Nothing may go out before the welcome, and the scheduler knows of a worker
  // before that is durable. So these keep a message back until then.
  void SendOnceWelcomed(v1::MasterMessage message);
  void MarkWelcomed();

  ChannelId id;
  std::shared_ptr<WorkerInbox> worker;
  bool local = false;
  // From its hello. For the loop alone.
  std::string instance;

 private:
  std::mutex mutex_;
  bool welcomed_ = false;                     // Guarded by mutex_.
  std::vector<v1::MasterMessage> kept_back_;  // Guarded by mutex_.
};

struct Arrival {
  Input input;
  // For an input that is a call.
  Done<Reply> done;
};

// Thread-safe. Workers share in owning it, so they may outlive the master.
class Switchboard : public std::enable_shared_from_this<Switchboard> {
 public:
  std::shared_ptr<MasterInbox> Open(std::shared_ptr<WorkerInbox> worker,
                                    bool local);

  // Null once it is closed.
  std::shared_ptr<OpenChannel> Find(ChannelId id);
  // Tells the worker why, and the loop that it is closed.
  void Close(ChannelId id, const absl::Status& reason);
  void CloseAll(const absl::Status& reason);

  // After Shut, a call is answered with UNAVAILABLE and other inputs are
  // dropped.
  void Post(Arrival arrival);
  // Waits for arrivals, until the deadline if there is one. None means shut,
  // with nothing left.
  std::optional<std::vector<Arrival>> Take(std::optional<SteadyTime> deadline);
  void Shut();

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  // All guarded by mutex_.
  std::vector<Arrival> arrivals_;
  absl::flat_hash_map<ChannelId, std::shared_ptr<OpenChannel>> channels_;
  ChannelId last_channel_;
  bool shut_ = false;
};

}  // namespace drover
