// The state changes of a Task, waiting for tasks, and the provided policies.
#include "drover/pool/task.h"

#include <condition_variable>

#include "client/base/mutex.h"
#include "drover/pool/future.h"

namespace drover::pool {
namespace {

// All threads in WaitForAny sleep on this one condition variable, because a
// wait may span several pools and outlive them. Only awaited tasks notify it.
struct Waiters {
  Mutex mutex;
  std::condition_variable finished;
};

Waiters& GlobalWaiters() {
  // Never destroyed: a thread in limbo may finish while the program exits.
  static auto* const waiters = new Waiters;
  return *waiters;
}

std::atomic<std::uint64_t> withdrawal_count{0};

}  // namespace

StuckPolicy RunningLongerThan(Duration limit) {
  return [limit](const Activity& now) { return now.running_for >= limit; };
}

StuckPolicy SilentLongerThan(Duration limit) {
  return [limit](const Activity& now) { return now.silent_for >= limit; };
}

TimePoint internal::DeadlineIn(Duration timeout) {
  const TimePoint now = std::chrono::steady_clock::now();
  return timeout > TimePoint::max() - now ? TimePoint::max() : now + timeout;
}

std::optional<std::uint64_t> Task::Advance(Phase from, Phase to) {
  std::uint64_t state = state_.load();
  while (PhaseOf(state) == from) {
    if (state_.compare_exchange_weak(state, WithPhase(state, to))) return state;
  }
  return std::nullopt;
}

bool Task::Withdraw() {
  const auto before = Advance(Phase::kQueued, Phase::kWithdrawn);
  if (!before) return false;
  ++withdrawal_count;
  if ((*before & kAwaited) != 0) WakeWaiters();
  return true;
}

void Task::Cancel() {
  state_.fetch_or(kCancelled);
  if (!Withdraw()) stop_.request_stop();
}

std::uint64_t Task::withdrawals() { return withdrawal_count; }

void Task::WakeWaiters() {
  Waiters& waiters = GlobalWaiters();
  const MutexLock lock(waiters.mutex);
  waiters.finished.notify_all();
}

std::optional<std::size_t> Task::WaitForAny(std::span<Task* const> tasks,
                                            TimePoint deadline) {
  std::optional<std::size_t> found;
  const auto any_finished = [&] {
    for (std::size_t i = 0; i < tasks.size() && !found; ++i) {
      if (tasks[i]->finished()) found = i;
    }
    return found.has_value();
  };
  if (tasks.empty() || any_finished()) return found;
  for (Task* task : tasks) task->state_.fetch_or(kAwaited);
  Waiters& waiters = GlobalWaiters();
  MutexLock lock(waiters.mutex);
  waiters.finished.wait_until(lock, deadline, any_finished);
  return found;
}

}  // namespace drover::pool
