#include "server/master/core/switchboard.h"

#include <utility>

namespace drover {
namespace {

constexpr size_t kMaxLinks = 10'000;

class ChannelInbox final : public MasterInbox {
 public:
  ChannelInbox(std::shared_ptr<Switchboard> switchboard, ChannelId channel,
               bool local)
      : switchboard_(std::move(switchboard)),
        channel_(channel),
        local_(local) {}

  void Send(v1::WorkerMessage message) override {
    switchboard_->Post(
        {input::FromWorker{channel_, local_, std::move(message)}});
  }

  // By way of the loop, so that what was sent before still counts.
  void Close(absl::Status reason) override {
    switchboard_->Post(
        {input::ChannelClosed{channel_, absl::IsInvalidArgument(reason)}});
  }

 private:
  const std::shared_ptr<Switchboard> switchboard_;
  const ChannelId channel_;
  const bool local_;
};

}  // namespace

void OpenChannel::SendOnceWelcomed(v1::MasterMessage message) {
  const std::lock_guard lock(mutex_);
  if (welcomed_) return worker->Send(std::move(message));
  kept_back_.push_back(std::move(message));
}

void OpenChannel::MarkWelcomed() {
  const std::lock_guard lock(mutex_);
  welcomed_ = true;
  for (v1::MasterMessage& message : std::exchange(kept_back_, {}))
    worker->Send(std::move(message));
}

std::shared_ptr<MasterInbox> Switchboard::Open(
    std::shared_ptr<WorkerInbox> worker, bool local) {
  auto channel = std::make_shared<OpenChannel>();
  channel->worker = std::move(worker);
  channel->local = local;
  std::unique_lock lock(mutex_);
  channel->id = ++last_channel_;
  absl::Status refusal;
  if (!local && channels_.size() >= kMaxLinks)
    refusal = absl::ResourceExhaustedError("the limit is 10,000 workers");
  if (shut_) refusal = ShuttingDown();
  if (refusal.ok()) channels_[channel->id] = channel;
  lock.unlock();
  if (!refusal.ok()) channel->worker->Close(refusal);
  return std::make_shared<ChannelInbox>(shared_from_this(), channel->id, local);
}

std::shared_ptr<OpenChannel> Switchboard::Find(ChannelId id) {
  const std::lock_guard lock(mutex_);
  const auto channel = channels_.find(id);
  return channel == channels_.end() ? nullptr : channel->second;
}

void Switchboard::Close(ChannelId id, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const auto channel = channels_.extract(id);
  lock.unlock();
  if (channel.empty()) return;
  channel.mapped()->worker->Close(reason);
  Post({input::ChannelClosed{id, absl::IsInvalidArgument(reason)}});
}

void Switchboard::CloseAll(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const auto links = channels_;
  lock.unlock();
  for (const auto& [id, channel] : links) Close(id, reason);
}

void Switchboard::Post(Arrival arrival) {
  std::unique_lock lock(mutex_);
  if (shut_) {
    lock.unlock();
    if (arrival.done) arrival.done(ShuttingDown());
    return;
  }
  arrivals_.push_back(std::move(arrival));
  lock.unlock();
  arrived_.notify_one();
}

std::optional<std::vector<Arrival>> Switchboard::Take(
    std::optional<SteadyTime> deadline) {
  std::unique_lock lock(mutex_);
  const auto has_cause = [this] { return !arrivals_.empty() || shut_; };
  if (deadline) {
    arrived_.wait_until(lock, *deadline, has_cause);
  } else {
    arrived_.wait(lock, has_cause);
  }
  if (shut_ && arrivals_.empty()) return std::nullopt;
  return std::exchange(arrivals_, {});
}

void Switchboard::Shut() {
  const std::lock_guard lock(mutex_);
  shut_ = true;
  arrived_.notify_one();
}

}  // namespace drover
