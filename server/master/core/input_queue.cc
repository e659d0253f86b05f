#include "server/master/core/input_queue.h"

#include <utility>

namespace drover {

bool InputQueue::Post(QueuedInput queued) {
  MutexLock lock(mutex_);
  if (closed_) return false;
  inputs_.push_back(std::move(queued));
  lock.unlock();
  changed_.notify_one();
  return true;
}

std::optional<std::vector<QueuedInput>> InputQueue::TakeAll(
    std::optional<SteadyTime> deadline) {
  MutexLock lock(mutex_);
  const auto ready = [this]() DROVER_REQUIRES(mutex_) {
    return !inputs_.empty() || closed_;
  };
  if (deadline) {
    changed_.wait_until(lock, *deadline, ready);
  } else {
    changed_.wait(lock, ready);
  }
  if (closed_ && inputs_.empty()) return std::nullopt;
  return std::exchange(inputs_, {});
}

void InputQueue::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

bool InputQueue::closed() const {
  const MutexLock lock(mutex_);
  return closed_;
}

}  // namespace drover
