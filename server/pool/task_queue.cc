#include "server/pool/task_queue.h"

#include <bit>
#include <utility>

namespace drover::pool::internal {

TaskQueue::TaskQueue(std::size_t capacity) : ring_(std::bit_ceil(capacity)) {}

TaskQueue::~TaskQueue() {
  while (Take() != nullptr) {
  }
}

void TaskQueue::Push(std::span<const std::shared_ptr<Task>> tasks) {
  std::uint64_t tail = tail_.load(std::memory_order_relaxed);
  for (const std::shared_ptr<Task>& task : tasks) {
    // The ring holds raw pointers, so a queued task owns itself.
    task->queued_self_ = task;
    At(tail++).store(task.get(), std::memory_order_relaxed);
  }
  tail_.store(tail);
}

std::shared_ptr<Task> TaskQueue::Take() {
  std::uint64_t head = head_.load();
  while (head < tail_.load()) {
    // A cell is reused only after the head has passed it. So if the exchange
    // succeeds, the pointer that was read belongs to this position.
    Task* task = At(head).load(std::memory_order_relaxed);
    if (head_.compare_exchange_weak(head, head + 1)) {
      return std::move(task->queued_self_);
    }
  }
  return nullptr;
}

void TaskQueue::RemoveWithdrawn(std::vector<std::shared_ptr<Task>>& removed) {
  // Skip the scan if no task has been withdrawn since the last one.
  const std::uint64_t withdrawals = Task::withdrawals();
  if (std::exchange(withdrawals_seen_, withdrawals) == withdrawals) return;
  std::vector<std::shared_ptr<Task>> kept;
  const std::uint64_t tail = tail_.load();
  for (std::uint64_t at = head_.exchange(tail); at < tail; ++at) {
    Task* task = At(at).load(std::memory_order_relaxed);
    (task->finished() ? removed : kept)
        .push_back(std::move(task->queued_self_));
  }
  Push(kept);
}

std::size_t TaskQueue::size() const {
  const std::uint64_t head = head_.load();
  return tail_.load() - head;
}

}  // namespace drover::pool::internal
