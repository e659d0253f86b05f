#include "server/master/core/worker_channels.h"

namespace drover {
namespace {

constexpr size_t kMaxChannels = 10'000;

class ChannelInbox final : public MasterInbox {
 public:
  ChannelInbox(std::shared_ptr<InputQueue> inputs, ChannelId channel,
               bool local)
      : inputs_(std::move(inputs)), channel_(channel), local_(local) {}

  void Send(v1::WorkerMessage message) override {
    inputs_->Post({input::FromWorker{channel_, local_, std::move(message)}});
  }

  // The loop closes the channel, after it has handled the earlier messages.
  void Close(absl::Status reason) override {
    inputs_->Post({input::ChannelClosed{
        channel_, /*broke_protocol=*/absl::IsInvalidArgument(reason)}});
  }

 private:
  const std::shared_ptr<InputQueue> inputs_;
  const ChannelId channel_;
  const bool local_;
};

}  // namespace

void OpenChannel::SendOnceWelcomed(v1::MasterMessage message) {
  const MutexLock lock(mutex_);
  if (welcomed_) return worker->Send(std::move(message));
  buffered_.push_back(std::move(message));
}

void OpenChannel::MarkWelcomed() {
  const MutexLock lock(mutex_);
  welcomed_ = true;
  for (v1::MasterMessage& message : std::exchange(buffered_, {}))
    worker->Send(std::move(message));
}

std::shared_ptr<MasterInbox> WorkerChannels::Open(
    std::shared_ptr<WorkerInbox> worker, bool local) {
  auto channel = std::make_shared<OpenChannel>();
  channel->worker = std::move(worker);
  channel->local = local;
  MutexLock lock(mutex_);
  channel->id = ++last_id_;
  absl::Status refusal;
  if (!local && channels_.size() >= kMaxChannels)
    refusal = absl::ResourceExhaustedError("the limit is 10,000 workers");
  // A stopping master closes the queue and then calls CloseAll. Checking under
  // the lock means that a new channel is either refused here or closed there.
  if (inputs_->closed()) refusal = ShuttingDown();
  if (refusal.ok()) channels_[channel->id] = channel;
  lock.unlock();
  if (!refusal.ok()) channel->worker->Close(refusal);
  return std::make_shared<ChannelInbox>(inputs_, channel->id, local);
}

std::shared_ptr<OpenChannel> WorkerChannels::Find(ChannelId id) {
  const MutexLock lock(mutex_);
  const auto channel = channels_.find(id);
  return channel == channels_.end() ? nullptr : channel->second;
}

void WorkerChannels::Close(ChannelId id, const absl::Status& reason) {
  MutexLock lock(mutex_);
  const auto channel = channels_.extract(id);
  lock.unlock();
  if (channel.empty()) return;
  channel.mapped()->worker->Close(reason);
  inputs_->Post({input::ChannelClosed{
      id, /*broke_protocol=*/absl::IsInvalidArgument(reason)}});
}

void WorkerChannels::CloseAll(const absl::Status& reason) {
  MutexLock lock(mutex_);
  const auto open = channels_;
  lock.unlock();
  for (const auto& [id, channel] : open) Close(id, reason);
}

}  // namespace drover
