// The part of Core that starts a task at once, without the queue.

#include <algorithm>
#include <stdexcept>

#include "server/pool/core.h"

namespace drover::pool::internal {
namespace {

// This bounds the size of the table of slots.
constexpr std::size_t kSlotNumbers = std::size_t{1} << 20U;

}  // namespace

std::optional<std::size_t> Core::ChooseSlot(
    const std::optional<Resumption>& resumption) const {
  const auto is_free = [&](std::size_t slot) DROVER_REQUIRES(mutex_) {
    return slot >= slots_.size() || !slots_[slot] || !slots_[slot]->busy;
  };
  if (resumption && (resumption->detached || is_free(resumption->slot)))
    return resumption->slot;
  for (std::size_t slot = size_; slot < size_ + options_.max_queued; ++slot) {
    if (is_free(slot)) return slot;
  }
  return std::nullopt;
}

Admission Core::StartNow(const std::shared_ptr<Task>& task,
                         const std::optional<Resumption>& resumption) {
  const Resumption past = resumption.value_or(Resumption());
  if (task == nullptr || task->repeat_after_)
    throw std::invalid_argument("a task is null or periodic");
  if (past.slot >= kSlotNumbers)
    throw std::invalid_argument("a slot number must be less than 2^20");
  MutexLock lock(mutex_);
  if (closing_) return Admission::kShutDown;
  const std::optional<std::size_t> slot = ChooseSlot(resumption);
  if (!slot) return Admission::kQueueFull;
  if (!task->Advance(Task::Phase::kNew, Task::Phase::kRunning))
    throw std::invalid_argument("a task was submitted before");

  if (!past.detached) slots_.resize(std::max(slots_.size(), *slot + 1));
  std::shared_ptr<Runner>& place =
      past.detached ? limbo_.emplace_back() : slots_[*slot];
  const bool needs_thread = place == nullptr;
  if (needs_thread) {
    place = std::make_shared<Runner>(*slot);
    place->detached = past.detached;
    place->exiting = past.detached || *slot >= size_;
  }
  const std::shared_ptr<Runner> runner = place;
  runner->busy = true;
  runner->given = task;
  Publish(*runner, runner->given, past);
  WakeWatcher();
  lock.unlock();
  if (needs_thread) {
    StartThread(runner);
  } else {
    work_available_.notify_all();
  }
  return Admission::kAccepted;
}

}  // namespace drover::pool::internal
