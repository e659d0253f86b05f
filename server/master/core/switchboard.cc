#include "server/master/core/switchboard.h"

#include <utility>

namespace drover {
namespace {

constexpr size_t kMaxLinks = 10'000;

class LinkInbox final : public MasterInbox {
 public:
  LinkInbox(std::shared_ptr<Switchboard> switchboard, LinkId link, bool local)
      : switchboard_(std::move(switchboard)), link_(link), local_(local) {}

  void Send(v1::WorkerMessage message) override {
    switchboard_->Post({input::FromWorker{link_, local_, std::move(message)}});
  }

  // By way of the loop, so that what was sent before still counts.
  void Close(absl::Status reason) override {
    switchboard_->Post(
        {input::LinkClosed{link_, absl::IsInvalidArgument(reason)}});
  }

 private:
  const std::shared_ptr<Switchboard> switchboard_;
  const LinkId link_;
  const bool local_;
};

}  // namespace

void Link::SendOnceWelcomed(v1::MasterMessage message) {
  const std::lock_guard lock(mutex_);
  if (welcomed_) return worker->Send(std::move(message));
  kept_back_.push_back(std::move(message));
}

void Link::MarkWelcomed() {
  const std::lock_guard lock(mutex_);
  welcomed_ = true;
  for (v1::MasterMessage& message : std::exchange(kept_back_, {}))
    worker->Send(std::move(message));
}

std::shared_ptr<MasterInbox> Switchboard::Open(
    std::shared_ptr<WorkerInbox> worker, bool local) {
  auto link = std::make_shared<Link>();
  link->worker = std::move(worker);
  link->local = local;
  std::unique_lock lock(mutex_);
  link->id = ++last_link_;
  absl::Status refusal;
  if (!local && links_.size() >= kMaxLinks)
    refusal = absl::ResourceExhaustedError("the limit is 10,000 workers");
  if (shut_) refusal = ShuttingDown();
  if (refusal.ok()) links_[link->id] = link;
  lock.unlock();
  if (!refusal.ok()) link->worker->Close(refusal);
  return std::make_shared<LinkInbox>(shared_from_this(), link->id, local);
}

std::shared_ptr<Link> Switchboard::Find(LinkId id) {
  const std::lock_guard lock(mutex_);
  const auto link = links_.find(id);
  return link == links_.end() ? nullptr : link->second;
}

void Switchboard::Close(LinkId id, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const auto link = links_.extract(id);
  lock.unlock();
  if (link.empty()) return;
  link.mapped()->worker->Close(reason);
  Post({input::LinkClosed{id, absl::IsInvalidArgument(reason)}});
}

void Switchboard::CloseAll(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  const auto links = links_;
  lock.unlock();
  for (const auto& [id, link] : links) Close(id, reason);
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
