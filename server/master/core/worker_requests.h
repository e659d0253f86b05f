// Sends requests to workers, such as for a diagnosis or for live output, and
// matches their answers. In the protocol, a request is an Inspection and its
// answer is a Finding.
#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "client/base/mutex.h"
#include "server/master/core/executor.h"
#include "server/master/core/worker_channels.h"

namespace drover {

// Thread-safe.
class WorkerRequests {
 public:
  // A listener is called once, with the answer, and must not block. The finding
  // is empty if the request cannot be sent, if the channel closes, or if the
  // answer is more than 2 seconds late, or a minute for a restart.
  using OnAnswer = std::function<void(v1::Finding)>;

  WorkerRequests(WorkerChannels& channels, Executor& alarms)
      : channels_(channels), alarms_(alarms) {}

  // Sets the inspection's id, and sends it.
  void Ask(ChannelId channel, v1::Inspection inspection, OnAnswer listener);
  // Passes a finding to the listener that waits for it, if there still is one.
  void Answer(ChannelId channel, uint64_t id, v1::Finding finding = {});
  // These give empty findings to the listeners of one closed channel, or of all
  // channels.
  void AbandonChannel(ChannelId channel);
  void AbandonAll();

 private:
  struct WorkerRequest {
    OnAnswer listener;
    Executor::Alarm timeout;
  };

  WorkerChannels& channels_;
  Executor& alarms_;
  Mutex mutex_;
  // The unanswered requests, by channel and id.
  std::map<std::pair<ChannelId, uint64_t>, WorkerRequest> open_
      DROVER_GUARDED_BY(mutex_);
  uint64_t last_id_ DROVER_GUARDED_BY(mutex_) = 0;
};

}  // namespace drover
