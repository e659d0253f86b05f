#include "server/scheduler/ready_queues.h"

#include <utility>

namespace drover {
namespace {

Queue::Rank RankOf(const Lane& lane) {
  return {-int64_t{lane.profile->priority}, *lane.ready.begin()};
}

}  // namespace

ReadyQueues::ReadyQueues(std::shared_ptr<const Catalog> catalog, Tally& tally)
    : catalog_(std::move(catalog)), tally_(tally) {}

void ReadyQueues::Reconfigure(std::shared_ptr<const Catalog> catalog) {
  catalog_ = std::move(catalog);
  for (auto& [profile, lane] : lanes_)
    lane.policy = catalog_->PolicyFor(profile);
  for (auto& [name, queue] : queues_) {
    queue.limit = catalog_->LimitOfQueue(name);
    Seat(queue);
  }
}

Lane& ReadyQueues::Join(const Profile& profile) {
  const auto [entry, added] = lanes_.try_emplace(profile);
  Lane& lane = entry->second;
  if (added) {
    lane.profile = &entry->first;
    lane.policy = catalog_->PolicyFor(profile);
    lane.serial = ++last_serial_;
    lane.queue = &queues_[profile.queue];
    if (lane.queue->lanes++ == 0) {
      lane.queue->tally = &tally_.EntryFor(profile.queue);
      lane.queue->turn = lane.serial;
      lane.queue->paused = paused_.contains(profile.queue);
      lane.queue->limit = catalog_->LimitOfQueue(profile.queue);
    }
  }
  Join(lane);
  return lane;
}

void ReadyQueues::Leave(Lane& lane) {
  if (--lane.members > 0) return;
  if (lane.parked) {
    const auto others = parked_.find(*lane.parked);
    others->second.erase(lane.serial);
    if (others->second.empty()) parked_.erase(others);
  }
  if (--lane.queue->lanes == 0) queues_.erase(lane.profile->queue);
  lanes_.erase(lanes_.find(*lane.profile));
}

void ReadyQueues::Add(Lane& lane, JobId job) {
  if (!lane.ready.empty() && job > *lane.ready.begin()) {
    lane.ready.insert(lane.ready.end(), job);
    return;
  }
  if (!lane.ready.empty() && !lane.parked) Unlist(lane);
  lane.ready.insert(job);
  if (!lane.parked) List(lane);
}

void ReadyQueues::Remove(Lane& lane, JobId job) {
  if (lane.parked || job != *lane.ready.begin()) {
    lane.ready.erase(job);
  } else if (lane.ready.size() == 1) {
    Unlist(lane);
    lane.ready.clear();
  } else {
    lane.queue->runnable.erase(RankOf(lane));
    lane.ready.erase(lane.ready.begin());
    lane.queue->runnable.emplace(RankOf(lane), &lane);
  }
}

void ReadyQueues::SetPaused(const std::string& name, bool paused) {
  if (paused) {
    paused_.insert(name);
  } else {
    paused_.erase(name);
  }
  if (const auto queue = queues_.find(name); queue != queues_.end()) {
    queue->second.paused = paused;
    Seat(queue->second);
  }
}

void ReadyQueues::CountHeld(Queue& queue, int32_t more) {
  queue.held += more;
  if (queue.limit > 0) Seat(queue);
}

Lane* ReadyQueues::Next() const {
  return turns_.empty() ? nullptr
                        : turns_.begin()->second->runnable.begin()->second;
}

void ReadyQueues::EndTurn(const Lane& lane) {
  Queue& queue = *lane.queue;
  if (queue.turn == last_serial_) return;
  turns_.erase(queue.turn);
  queue.turn = ++last_serial_;
  turns_.emplace(queue.turn, &queue);
}

void ReadyQueues::Park(Lane& lane, const Obstacle& obstacle) {
  Unlist(lane);
  lane.parked = obstacle;
  parked_[obstacle].emplace(lane.serial, &lane);
}

void ReadyQueues::Lift(const Obstacle& obstacle) {
  const auto lifted = parked_.extract(obstacle);
  if (lifted.empty()) return;
  for (const auto& [serial, lane] : lifted.mapped()) {
    lane->parked.reset();
    if (!lane->ready.empty()) List(*lane);
  }
}

void ReadyQueues::Seat(Queue& queue) {
  if (queue.runnable.empty() || queue.paused || queue.at_limit()) {
    turns_.erase(queue.turn);
  } else {
    turns_.emplace(queue.turn, &queue);
  }
}

void ReadyQueues::List(Lane& lane) {
  Queue& queue = *lane.queue;
  queue.runnable.emplace(RankOf(lane), &lane);
  if (queue.runnable.size() == 1) Seat(queue);
}

void ReadyQueues::Unlist(Lane& lane) {
  Queue& queue = *lane.queue;
  queue.runnable.erase(RankOf(lane));
  if (queue.runnable.empty()) Seat(queue);
}

}  // namespace drover
