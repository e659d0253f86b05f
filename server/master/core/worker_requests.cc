#include "server/master/core/worker_requests.h"

#include <utility>

namespace drover {

void WorkerRequests::Ask(ChannelId channel_id, v1::Inspection inspection,
                         OnAnswer listener) {
  // Before a restart, a worker has its new program check the configuration.
  const Duration timeout =
      std::chrono::seconds(inspection.restart() ? 60 : 2) +
      std::chrono::milliseconds(inspection.read_output().wait_ms());
  constexpr size_t kMaxOpen = 10'000;
  MutexLock lock(mutex_);
  const std::shared_ptr<OpenChannel> channel = channels_.Find(channel_id);
  if (channel == nullptr || open_.size() >= kMaxOpen) {
    lock.unlock();
    return listener({});
  }
  const uint64_t id = ++last_id_;
  open_[{channel_id, id}] = {
      std::move(listener),
      alarms_.PostAfter(timeout, [=, this] { Answer(channel_id, id); })};
  lock.unlock();

  v1::MasterMessage message;
  inspection.set_id(id);
  *message.add_inspections() = std::move(inspection);
  channel->SendOnceWelcomed(std::move(message));
}

void WorkerRequests::Answer(ChannelId channel, uint64_t id,
                            v1::Finding finding) {
  MutexLock lock(mutex_);
  const auto request = open_.extract({channel, id});
  lock.unlock();
  if (request.empty()) return;
  alarms_.Cancel(request.mapped().timeout);
  request.mapped().listener(std::move(finding));
}

void WorkerRequests::AbandonChannel(ChannelId channel) {
  while (true) {
    MutexLock lock(mutex_);
    const auto next = open_.lower_bound({channel, 0});
    if (next == open_.end() || next->first.first != channel) return;
    const uint64_t id = next->first.second;
    lock.unlock();
    Answer(channel, id);
  }
}

void WorkerRequests::AbandonAll() {
  MutexLock lock(mutex_);
  const auto abandoned = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [key, request] : abandoned) request.listener({});
}

}  // namespace drover
