#include "server/scheduler/ready_queues.h"

#include <limits>
#include <utility>

namespace drover {
namespace {

Queue::Rank RankOf(const Lane& lane) {
  return {-int64_t{lane.job_class->priority}, *lane.ready.begin()};
}

Bay::Position PositionOf(const Lane& lane) {
  return {lane.queue->turn, RankOf(lane)};
}

// Null if the queue has none there.
Lane* FirstOfQueue(const Bay& bay, Queue* queue) {
  const auto first = bay.lanes.lower_bound(
      {queue, {std::numeric_limits<int64_t>::min(), JobId()}});
  return first != bay.lanes.end() && first->first.first == queue ? first->second
                                                                 : nullptr;
}

Lane& FirstOf(Bay& bay) {
  while (true) {
    const auto [turn, queue] = *bay.queues.begin();
    if (turn == queue->turn) return *FirstOfQueue(bay, queue);
    bay.queues.erase(turn);
    bay.queues.emplace(queue->turn, queue);
    bay.turns[queue] = queue->turn;
  }
}

// With a queue of its own, and its entries in the indexes.
size_t BytesOfLane(const JobClass& job_class) {
  return job_class.Bytes() + sizeof(Lane) + sizeof(Queue) +
         job_class.queue.size() + 256;
}

}  // namespace

ReadyQueues::ReadyQueues(std::shared_ptr<const Catalog> catalog,
                         JobCounters& counters)
    : catalog_(std::move(catalog)), counters_(counters) {}

void ReadyQueues::Reconfigure(std::shared_ptr<const Catalog> catalog) {
  catalog_ = std::move(catalog);
  for (auto& [job_class, lane] : lanes_)
    lane.policy = catalog_->PolicyFor(job_class);
  for (auto& [name, queue] : queues_) {
    queue.limit = catalog_->LimitOfQueue(name);
    Seat(queue);
  }
}

Lane& ReadyQueues::Join(const JobClass& job_class) {
  const auto [entry, added] = lanes_.try_emplace(job_class);
  Lane& lane = entry->second;
  if (added) {
    lane.job_class = &entry->first;
    lane.policy = catalog_->PolicyFor(job_class);
    bytes_ += BytesOfLane(job_class);
    for (const std::string& name : lane.job_class->resources)
      by_resource_.emplace(name, &lane);
    lane.queue = &queues_[job_class.queue];
    if (lane.queue->lanes++ == 0) {
      lane.queue->counters = &counters_.EntryFor(job_class.queue);
      lane.queue->reported = &unfinished_[lane.queue->counters->first];
      lane.queue->turn = ++last_turn_;
      lane.queue->paused = paused_.contains(job_class.queue);
      lane.queue->limit = catalog_->LimitOfQueue(job_class.queue);
    }
  }
  Join(lane);
  return lane;
}

void ReadyQueues::Leave(Lane& lane) {
  if (--lane.members > 0) return;
  bytes_ -= BytesOfLane(*lane.job_class);
  for (const std::string& name : lane.job_class->resources)
    by_resource_.erase({name, &lane});
  if (--lane.queue->lanes == 0) queues_.erase(lane.job_class->queue);
  lanes_.erase(lanes_.find(*lane.job_class));
}

void ReadyQueues::CountDue(const Queue& queue, WallTime due, int64_t more) {
  using Tenths = std::chrono::duration<int64_t, std::deci>;
  const WallTime rounded = std::chrono::floor<Tenths>(due);
  for (const Queue* of : {&queue, static_cast<const Queue*>(nullptr)}) {
    const auto entry = by_due_.try_emplace({of, rounded}).first;
    entry->second += more;
    if (entry->second == 0) by_due_.erase(entry);
  }
}

Duration ReadyQueues::OldestWait(WallTime now, const Queue* queue) const {
  const auto oldest = by_due_.lower_bound({queue, WallTime::min()});
  if (oldest == by_due_.end() || oldest->first.first != queue)
    return Duration(0);
  return std::max(now - oldest->first.second, Duration(0));
}

void ReadyQueues::Add(Lane& lane, JobId job, WallTime due) {
  CountDue(*lane.queue, due, 1);
  if (!lane.ready.empty() && job > *lane.ready.begin()) {
    lane.ready.insert(lane.ready.end(), job);
    return;
  }
  if (lane.parked != nullptr) Unpark(lane);
  if (!lane.ready.empty()) Unlist(lane);
  lane.ready.insert(job);
  List(lane);
}

void ReadyQueues::Remove(Lane& lane, JobId job, WallTime due) {
  CountDue(*lane.queue, due, -1);
  if (job != *lane.ready.begin()) {
    lane.ready.erase(job);
    return;
  }
  if (lane.parked != nullptr) Unpark(lane);
  if (lane.ready.size() == 1) {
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

Lane* ReadyQueues::Next() {
  while (true) {
    Lane* const listed = turns_.empty()
                             ? nullptr
                             : turns_.begin()->second->runnable.begin()->second;
    if (open_bays_.empty() ||
        (listed != nullptr && PositionOf(*listed) < open_bays_.begin()->first))
      return listed;
    if (Bay* bay = Unpark(FirstOf(*open_bays_.begin()->second))) Open(*bay);
  }
}

void ReadyQueues::EndTurn(const Lane& lane) {
  Queue& queue = *lane.queue;
  if (queue.turn == last_turn_) return;
  turns_.erase(queue.turn);
  queue.turn = ++last_turn_;
  turns_.emplace(queue.turn, &queue);
}

void ReadyQueues::Park(Lane& lane, const Obstacle& obstacle) {
  Unlist(lane);
  auto& [key, bay] = *bays_.try_emplace(obstacle).first;
  bay.obstacle = &key;
  Close(bay);
  Queue* const queue = lane.queue;
  bay.lanes.emplace(std::pair(queue, RankOf(lane)), &lane);
  if (bay.turns.emplace(queue, queue->turn).second)
    bay.queues.emplace(queue->turn, queue);
  lane.parked = &bay;
}

void ReadyQueues::Lift(const Obstacle& obstacle) {
  for (auto bay = bays_.lower_bound(obstacle);
       bay != bays_.end() && bay->first.kind == obstacle.kind &&
       bay->first.resource == obstacle.resource;
       ++bay) {
    if (!bay->second.open_from) Open(bay->second);
  }
}

std::vector<std::string> ReadyQueues::ResourcesAfter(const std::string& after,
                                                     size_t limit) const {
  std::vector<std::string> names;
  while (names.size() < limit) {
    const std::string least = (names.empty() ? after : names.back()) + '\0';
    const auto next = by_resource_.lower_bound({least, nullptr});
    if (next == by_resource_.end()) break;
    names.emplace_back(next->first);
  }
  return names;
}

std::optional<int64_t> ReadyQueues::WaitingFor(
    const std::string& resource) const {
  std::optional<int64_t> count;
  for (auto entry = by_resource_.lower_bound({resource, nullptr});
       entry != by_resource_.end() && entry->first == resource; ++entry) {
    count = count.value_or(0) + std::ssize(entry->second->ready);
  }
  return count;
}

Bay* ReadyQueues::Unpark(Lane& lane) {
  Bay& bay = *std::exchange(lane.parked, nullptr);
  List(lane);
  bay.lanes.erase({lane.queue, RankOf(lane)});
  if (FirstOfQueue(bay, lane.queue) == nullptr)
    bay.queues.erase(bay.turns.extract(lane.queue).mapped());
  if (!bay.lanes.empty()) return &bay;
  Close(bay);
  bays_.erase(bays_.find(*bay.obstacle));
  return nullptr;
}

void ReadyQueues::Open(Bay& bay) {
  Close(bay);
  open_bays_.emplace(bay.open_from.emplace(PositionOf(FirstOf(bay))), &bay);
}

void ReadyQueues::Close(Bay& bay) {
  if (bay.open_from) open_bays_.erase({*bay.open_from, &bay});
  bay.open_from.reset();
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
