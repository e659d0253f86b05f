// The part of Core that runs on the watcher thread. It finds stuck tasks, moves
// their threads to limbo, and queues periodic tasks when they are due.

#include <algorithm>
#include <utility>

#include "server/pool/core.h"

namespace drover::pool::internal {
namespace {

// The watcher of an idle pool ticks this many times less often.
constexpr int kIdleTickFactor = 50;
constexpr std::size_t kMinDefaultLimbo = 64;
constexpr std::size_t kDefaultLimboPerSlot = 4;

}  // namespace

// The watcher sleeps in real time, even if Options::clock measures the tasks.
void Core::RunWatcher() {
  using std::chrono::steady_clock;
  MutexLock lock(mutex_);
  TimePoint ticked_at = steady_clock::now();
  while (watching_) {
    const auto next_tick = [&]() DROVER_REQUIRES(mutex_) {
      return ticked_at + options_.tick * (watcher_idle_ ? kIdleTickFactor : 1);
    };
    Duration sleep = next_tick() - steady_clock::now();
    if (!delayed_.empty()) {
      sleep = std::min(sleep, delayed_.begin()->first - Now());
    }
    wake_watcher_.wait_for(lock, sleep);
    if (!watching_) return;
    QueueDueTasks();
    if (steady_clock::now() < next_tick()) continue;
    ticked_at = steady_clock::now();
    Tick();
    const bool had_work = std::exchange(submitted_since_tick_, false);
    const bool has_surplus_thread = std::ranges::any_of(
        slots_, [](const auto& r) { return r && r->exiting; });
    const bool all_threads_idle =
        idle_runners_ == size_ && limbo_.empty() && !has_surplus_thread;
    const bool task_can_start = queue_.size() > 0 && size_ > 0;
    watcher_idle_ = !had_work && all_threads_idle && !task_can_start;
  }
}

void Core::QueueDueTasks() {
  if (delayed_.empty()) return;
  const auto end = delayed_.upper_bound(Now());
  if (end == delayed_.begin()) return;
  Tasks due;
  Tasks removed;
  for (auto it = delayed_.begin(); it != end; it = delayed_.erase(it)) {
    (it->second->finished() ? removed : due).push_back(std::move(it->second));
  }
  if (queue_.room() < due.size()) queue_.RemoveWithdrawn(removed);
  queue_.Push(due);
  WakeWatcher();
  mutex_.unlock();
  work_available_.notify_one();
  // Tasks' destructors are user code, so they run without the lock.
  due.clear();
  removed.clear();
  mutex_.lock();
}

void Core::Tick() {
  const TimePoint now = Now();
  const TimePoint expected = last_tick() + options_.tick;
  std::optional<TimePoint> suspended_since;
  if (now - expected > options_.suspension_after) suspended_since = expected;
  std::vector<Observation> observations = ObserveThreads(now, suspended_since);
  // The longest-running tasks go first, and so get whatever room limbo has.
  std::ranges::sort(observations, std::greater(), [](const Observation& s) {
    return s.activity.running_for;
  });
  mutex_.unlock();
  for (Observation& observation : observations) {
    if (Task::PhaseOf(observation.state) == Task::Phase::kRunning)
      ApplyStuckPolicy(observation);
  }
  observations.clear();
  FillVacantSlots();
  last_tick_ = now;
  mutex_.lock();
}

std::vector<Core::Observation> Core::ObserveThreads(
    TimePoint now, std::optional<TimePoint> suspended_since) {
  std::vector<Observation> observations;
  observations.reserve(slots_.size() + limbo_.size());
  const auto observe = [&](const std::shared_ptr<Runner>& runner) {
    if (runner == nullptr) return;
    Observation& observation =
        observations.emplace_back(Observation{.runner = runner});
    Activity& activity = observation.activity;
    activity.slot = runner->slot;
    activity.thread = runner->thread;
    activity.detached = runner->detached;
    Task* task = runner->task.exchange(nullptr);
    if (task == nullptr) return;

    const auto since = [now](TimePoint then) {
      return std::max(now - then, Duration::zero());
    };
    if (suspended_since)
      runner->suspended += since(std::max(*suspended_since, runner->started));
    activity.running_for =
        runner->ran_before + since(runner->started + runner->suspended);
    const auto heartbeats = task->heartbeats_.load(std::memory_order_relaxed);
    if (std::exchange(runner->heartbeats, heartbeats) != heartbeats) {
      runner->last_heartbeat = activity.running_for;
    }
    // A call between a suspension and the next tick overstates running_for, and
    // may have left last_heartbeat in the future.
    runner->last_heartbeat =
        std::min(runner->last_heartbeat, activity.running_for);
    activity.silent_for = activity.running_for - runner->last_heartbeat;
    activity.task = *runner->owner;
    observation.state = task->state_;
    activity.stuck = (observation.state & Task::kStuck) != 0;
    runner->task = task;
  };
  std::ranges::for_each(slots_, observe);
  std::ranges::for_each(limbo_, observe);
  return observations;
}

void Core::ApplyStuckPolicy(Observation& observation) {
  Activity& activity = observation.activity;
  Task& task = *activity.task;
  bool stuck = activity.stuck;
  try {
    const std::optional<bool> own = task.IsStuck(activity);
    stuck =
        own ? *own : options_.stuck_policy && options_.stuck_policy(activity);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the last answer stands.
  }
  const bool needs_limbo = stuck && !activity.detached;
  if (stuck == activity.stuck && !needs_limbo) return;

  MutexLock lock(mutex_);
  const bool detach = needs_limbo && limbo_.size() < MaxLimbo();
  if (stuck == activity.stuck && !detach) return;
  std::uint64_t state = task.state_;
  std::uint64_t next = 0;
  do {
    // If the observed run has ended meanwhile, the decision no longer applies.
    if (state / Task::kOneRun != observation.state / Task::kOneRun) return;
    next = stuck ? state | Task::kStuck | Task::kLate : state & ~Task::kStuck;
  } while (!task.state_.compare_exchange_weak(state, next | Task::kHeld));
  if (detach) Detach(observation.runner);
  lock.unlock();

  const Change change = !stuck           ? Change::kMoving
                        : activity.stuck ? Change::kDetached
                                         : Change::kStuck;
  activity.stuck = stuck;
  activity.detached = activity.detached || detach;
  if (detach) FillVacantSlots();
  try {
    task.OnChange(change, activity);
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
  lock.lock();
  task.state_.fetch_and(~Task::kHeld);
  changed_.notify_all();
}

void Core::Detach(const std::shared_ptr<Runner>& runner) {
  runner->detached = true;
  runner->exiting = true;
  limbo_.push_back(runner);
  slots_[runner->slot] = nullptr;
  ++replaced_;
}

std::size_t Core::MaxLimbo() const {
  return options_.max_limbo.value_or(
      std::max(kMinDefaultLimbo, kDefaultLimboPerSlot * size_));
}

Snapshot Core::Inspect() {
  Tasks removed;
  const MutexLock lock(mutex_);
  queue_.RemoveWithdrawn(removed);
  Snapshot snapshot{.slots = size_,
                    .queued = queue_.size(),
                    .limbo = limbo_.size(),
                    .max_limbo = MaxLimbo(),
                    .replaced = replaced_,
                    .degraded = thread_start_failed_};
  for (Observation& observation : ObserveThreads(Now())) {
    const Activity& activity =
        snapshot.threads.emplace_back(std::move(observation.activity));
    if (activity.stuck && !activity.detached) snapshot.degraded = true;
  }
  return snapshot;
}

}  // namespace drover::pool::internal
