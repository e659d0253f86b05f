// The queue in which a pool's tasks wait for a slot.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "drover/pool/task.h"

namespace drover::pool::internal {

// A bounded first-in first-out ring buffer. Take and size are lock-free and may
// be called from any thread. Calls of the other methods must not overlap each
// other. A withdrawn task stays in the queue until it is taken or removed.
class TaskQueue {
 public:
  explicit TaskQueue(std::size_t capacity);
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue();

  // Requires room for all of `tasks`.
  void Push(std::span<const std::shared_ptr<Task>> tasks);

  // Returns null if the queue is empty.
  std::shared_ptr<Task> Take();

  // Moves withdrawn tasks to `removed`, and keeps the others in order. A
  // concurrent Take may find the queue empty meanwhile.
  void RemoveWithdrawn(std::vector<std::shared_ptr<Task>>& removed);

  std::size_t size() const;
  std::size_t room() const { return ring_.size() - size(); }

 private:
  static constexpr std::size_t kCacheLine = 64;

  std::atomic<Task*>& At(std::uint64_t position) {
    return ring_[position & (ring_.size() - 1)];
  }

  alignas(kCacheLine) std::atomic<std::uint64_t> head_{0};
  alignas(kCacheLine) std::atomic<std::uint64_t> tail_{0};
  std::vector<std::atomic<Task*>> ring_;
  std::uint64_t withdrawals_seen_ = 0;
};

}  // namespace drover::pool::internal
