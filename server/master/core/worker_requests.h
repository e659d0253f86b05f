// Questions to workers that await their answers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "server/master/core/executor.h"
#include "server/master/core/worker_channels.h"

namespace drover {

// Thread-safe.
class WorkerRequests {
 public:
  // Gets an empty finding if the worker does not answer within 2 seconds of
  // when it should, or its link closes. Must not block.
  using Listener = std::function<void(v1::Finding)>;

  WorkerRequests(WorkerChannels& channels, Executor& alarms)
      : channels_(channels), alarms_(alarms) {}

  // Gives the inspection its id.
  void Ask(ChannelId channel, v1::Inspection inspection, Listener listener);
  void Answer(ChannelId channel, v1::Finding finding);
  // For a link that has closed, and for when all have.
  void AbandonChannel(ChannelId channel);
  void AbandonAll();

 private:
  struct WorkerRequest {
    Listener listener;
    Executor::Alarm alarm;
  };

  WorkerChannels& channels_;
  Executor& alarms_;
  std::mutex mutex_;
  std::map<std::pair<ChannelId, uint64_t>, WorkerRequest>
      open_;              // Guarded by mutex_.
  uint64_t last_id_ = 0;  // Guarded by mutex_.
};

}  // namespace drover
