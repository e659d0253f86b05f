#include "server/scheduler/ready_queues.h"

#include <limits>

#include "server/model/job_kind.h"

namespace drover {
namespace {

Queue::Rank RankOf(const ClassQueue& class_queue) {
  return {-int64_t{class_queue.job_class->priority},
          *class_queue.ready.begin()};
}

BlockedSet::Position PositionOf(const ClassQueue& class_queue) {
  return {class_queue.queue->turn, RankOf(class_queue)};
}

// The queue's first class in the set, or null if it has none there.
ClassQueue* FirstOfQueue(const BlockedSet& set, Queue* queue) {
  const auto first = set.class_queues.lower_bound(
      {queue, {std::numeric_limits<int64_t>::min(), JobId()}});
  return first != set.class_queues.end() && first->first.first == queue
             ? first->second
             : nullptr;
}

// The set's first class. Corrects the out-of-date turns that it comes across.
ClassQueue& FirstOf(BlockedSet& set) {
  while (true) {
    const auto [turn, queue] = *set.queues.begin();
    if (turn == queue->turn) return *FirstOfQueue(set, queue);
    set.queues.erase(turn);
    set.queues.emplace(queue->turn, queue);
    set.turns[queue] = queue->turn;
  }
}

// Estimates a class's memory, as if each had its own Queue. The 384 bytes are
// for its kind and its index entries.
size_t BytesOfClassQueue(const JobClass& job_class) {
  return job_class.Bytes() + sizeof(ClassQueue) + sizeof(Queue) +
         job_class.queue.size() + 384;
}

}  // namespace

void ReadyQueues::Reconfigure() {
  for (auto& [job_class, class_queue] : class_queues_)
    class_queue.policy = catalog_.PolicyFor(job_class);
  for (auto& [name, queue] : queues_) {
    queue.limit = catalog_.LimitOfQueue(name);
    UpdateTurns(queue);
  }
}

ClassQueue& ReadyQueues::FindOrAdd(const JobClass& job_class) {
  const auto [entry, added] = class_queues_.try_emplace(job_class);
  ClassQueue& class_queue = entry->second;
  if (!added) return class_queue;
  class_queue.job_class = &entry->first;
  class_queue.serial = ++last_serial_;
  class_queue.kind = KindOf(job_class);
  class_queue.policy = catalog_.PolicyFor(job_class);
  bytes_ += BytesOfClassQueue(job_class);
  for (const std::string& name : class_queue.job_class->resources)
    by_resource_.emplace(name, &class_queue);
  for (const std::string& name : class_queue.job_class->suspects)
    by_automatic_.emplace(name, &class_queue);
  if (job_class.resources.empty())
    by_automatic_.emplace(class_queue.kind, &class_queue);
  Queue& queue = queues_[job_class.queue];
  class_queue.queue = &queue;
  if (queue.class_count++ == 0) {
    queue.finished = &counters_.EntryFor(job_class.queue);
    queue.unfinished = &unfinished_[queue.finished->first];
    queue.turn = ++last_turn_;
    queue.paused = paused_.contains(job_class.queue);
    queue.limit = catalog_.LimitOfQueue(job_class.queue);
  }
  return class_queue;
}

void ReadyQueues::Remove(ClassQueue& class_queue) {
  bytes_ -= BytesOfClassQueue(*class_queue.job_class);
  for (const std::string& name : class_queue.job_class->resources)
    by_resource_.erase({name, &class_queue});
  for (const std::string& name : class_queue.job_class->suspects)
    by_automatic_.erase({name, &class_queue});
  by_automatic_.erase({class_queue.kind, &class_queue});
  if (--class_queue.queue->class_count == 0)
    queues_.erase(class_queue.job_class->queue);
  class_queues_.erase(class_queues_.find(*class_queue.job_class));
}

void ReadyQueues::CountDue(const Queue& queue, WallTime due, int64_t delta) {
  using Tenths = std::chrono::duration<int64_t, std::deci>;
  const WallTime rounded = std::chrono::floor<Tenths>(due);
  for (const Queue* of : {&queue, static_cast<const Queue*>(nullptr)}) {
    const auto entry = by_due_.try_emplace({of, rounded}).first;
    entry->second += delta;
    if (entry->second == 0) by_due_.erase(entry);
  }
}

Duration ReadyQueues::OldestWait(WallTime now, const Queue* queue) const {
  const auto oldest = by_due_.lower_bound({queue, WallTime::min()});
  if (oldest == by_due_.end() || oldest->first.first != queue)
    return Duration(0);
  return std::max(now - oldest->first.second, Duration(0));
}

void ReadyQueues::AddReady(ClassQueue& class_queue, JobId job, WallTime due) {
  CountDue(*class_queue.queue, due, 1);
  if (!class_queue.ready.empty() && job > *class_queue.ready.begin()) {
    class_queue.ready.insert(class_queue.ready.end(), job);
    return;
  }
  // The first job changes, and with it the rank and perhaps the refusal.
  if (class_queue.blocked_in != nullptr) LeaveBlockedSet(class_queue);
  if (!class_queue.ready.empty()) RemoveRunnable(class_queue);
  class_queue.ready.insert(job);
  AddRunnable(class_queue);
}

void ReadyQueues::RemoveReady(ClassQueue& class_queue, JobId job,
                              WallTime due) {
  CountDue(*class_queue.queue, due, -1);
  if (job != *class_queue.ready.begin()) {
    class_queue.ready.erase(job);
    return;
  }
  // The first job changes, and with it the rank and perhaps the refusal.
  if (class_queue.blocked_in != nullptr) LeaveBlockedSet(class_queue);
  if (class_queue.ready.size() == 1) {
    RemoveRunnable(class_queue);
    class_queue.ready.clear();
  } else {
    class_queue.queue->runnable.erase(RankOf(class_queue));
    class_queue.ready.erase(class_queue.ready.begin());
    class_queue.queue->runnable.emplace(RankOf(class_queue), &class_queue);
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
    UpdateTurns(queue->second);
  }
}

void ReadyQueues::CountHeld(Queue& queue, int32_t delta) {
  queue.held += delta;
  if (queue.limit > 0) UpdateTurns(queue);
}

ClassQueue* ReadyQueues::Next() {
  while (true) {
    ClassQueue* const runnable =
        turns_.empty() ? nullptr
                       : turns_.begin()->second->runnable.begin()->second;
    if (unblocked_sets_.empty() ||
        (runnable != nullptr &&
         PositionOf(*runnable) < unblocked_sets_.begin()->first))
      return runnable;
    // An unblocked set may have an earlier class. Move its first one to the
    // runnable classes, and look again.
    if (BlockedSet* set =
            LeaveBlockedSet(FirstOf(*unblocked_sets_.begin()->second)))
      MarkUnblocked(*set);
  }
}

void ReadyQueues::EndTurn(const ClassQueue& class_queue) {
  Queue& queue = *class_queue.queue;
  if (queue.turn == last_turn_) return;
  turns_.erase(queue.turn);
  queue.turn = ++last_turn_;
  UpdateTurns(queue);
}

void ReadyQueues::Block(ClassQueue& class_queue, const Refusal& refusal) {
  RemoveRunnable(class_queue);
  auto& [key, set] = *blocked_sets_.try_emplace(refusal).first;
  set.refusal = &key;
  MarkBlocked(set);
  Queue* const queue = class_queue.queue;
  set.class_queues.emplace(std::pair(queue, RankOf(class_queue)), &class_queue);
  if (set.turns.emplace(queue, queue->turn).second)
    set.queues.emplace(queue->turn, queue);
  class_queue.blocked_in = &set;
}

void ReadyQueues::Unblock(v1::Job::WaitingFor reason,
                          const std::string& subject) {
  for (auto set = blocked_sets_.lower_bound({reason, subject});
       set != blocked_sets_.end() && set->first.reason == reason &&
       set->first.subject == subject;
       ++set) {
    if (!set->second.unblocked_from) MarkUnblocked(set->second);
  }
}

std::set<std::string> ReadyQueues::ResourcesAfter(const std::string& after,
                                                  size_t limit) const {
  std::set<std::string> names;
  while (names.size() < limit) {
    // Appending a NUL gives the least string that sorts after a name.
    const std::string least = (names.empty() ? after : *names.rbegin()) + '\0';
    const auto next = by_resource_.lower_bound({least, nullptr});
    if (next == by_resource_.end()) break;
    names.emplace(next->first);
  }
  return names;
}

std::optional<int64_t> ReadyQueues::CountReady(
    const std::string& resource) const {
  return CountReadyIn(by_resource_, resource);
}

int64_t ReadyQueues::CountReadyForAutomatic(const std::string& resource) const {
  return CountReadyIn(by_automatic_, resource).value_or(0);
}

std::vector<const ClassQueue*> ReadyQueues::ClassesOf(const std::string& queue,
                                                      size_t limit) const {
  const JobClass least{.queue = queue,
                       .priority = std::numeric_limits<int32_t>::min()};
  std::vector<const ClassQueue*> classes;
  for (auto entry = class_queues_.lower_bound(least);
       entry != class_queues_.end() && entry->first.queue == queue &&
       classes.size() < limit;
       ++entry) {
    classes.push_back(&entry->second);
  }
  return classes;
}

std::optional<int64_t> ReadyQueues::CountReadyIn(const ClassIndex& index,
                                                 const std::string& resource) {
  std::optional<int64_t> count;
  for (auto entry = index.lower_bound({resource, nullptr});
       entry != index.end() && entry->first == resource; ++entry) {
    count = count.value_or(0) + std::ssize(entry->second->ready);
  }
  return count;
}

BlockedSet* ReadyQueues::LeaveBlockedSet(ClassQueue& class_queue) {
  BlockedSet& set = *std::exchange(class_queue.blocked_in, nullptr);
  AddRunnable(class_queue);
  set.class_queues.erase({class_queue.queue, RankOf(class_queue)});
  if (FirstOfQueue(set, class_queue.queue) == nullptr)
    set.queues.erase(set.turns.extract(class_queue.queue).mapped());
  if (!set.class_queues.empty()) return &set;
  MarkBlocked(set);
  blocked_sets_.erase(blocked_sets_.find(*set.refusal));
  return nullptr;
}

void ReadyQueues::MarkUnblocked(BlockedSet& set) {
  MarkBlocked(set);
  unblocked_sets_.emplace(set.unblocked_from.emplace(PositionOf(FirstOf(set))),
                          &set);
}

void ReadyQueues::MarkBlocked(BlockedSet& set) {
  if (set.unblocked_from) unblocked_sets_.erase({*set.unblocked_from, &set});
  set.unblocked_from.reset();
}

void ReadyQueues::UpdateTurns(Queue& queue) {
  if (queue.runnable.empty() || queue.paused || queue.at_limit()) {
    turns_.erase(queue.turn);
  } else {
    turns_.emplace(queue.turn, &queue);
  }
}

void ReadyQueues::AddRunnable(ClassQueue& class_queue) {
  Queue& queue = *class_queue.queue;
  queue.runnable.emplace(RankOf(class_queue), &class_queue);
  if (queue.runnable.size() == 1) UpdateTurns(queue);
}

void ReadyQueues::RemoveRunnable(ClassQueue& class_queue) {
  Queue& queue = *class_queue.queue;
  queue.runnable.erase(RankOf(class_queue));
  if (queue.runnable.empty()) UpdateTurns(queue);
}

}  // namespace drover
