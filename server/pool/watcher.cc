// The half of Core that watches: ticks, verdicts, limbo and periodic tasks.

#include <algorithm>
#include <utility>

#include "server/pool/core.h"

namespace drover::pool::internal {
namespace {

constexpr int kTicksPerDoze = 50;
constexpr std::size_t kLeastDefaultLimbo = 64;
constexpr std::size_t kDefaultLimboPerSlot = 4;

}  // namespace

// Sleeps in real time, whatever clock the durations are measured on.
void Core::Watch() {
  using std::chrono::steady_clock;
  Lock lock(mutex_);
  TimePoint looked = steady_clock::now();
  while (watching_) {
    const auto next_look = [&] {
      return looked + options_.tick * (watcher_dozing_ ? kTicksPerDoze : 1);
    };
    Duration sleep = next_look() - steady_clock::now();
    if (!resting_.empty()) {
      sleep = std::min(sleep, resting_.begin()->first - Now());
    }
    watch_.wait_for(lock, sleep);
    if (!watching_) return;
    QueueDueTasks(lock);
    if (steady_clock::now() < next_look()) continue;
    looked = steady_clock::now();
    Look(lock);
    const bool had_work = std::exchange(submitted_since_look_, false);
    watcher_dozing_ =
        !had_work && sleepers_ == size_ && limbo_.empty() &&
        std::ranges::all_of(slots_,
                            [&](const auto& r) { return !r || !r->leaving; }) &&
        (queue_.size() == 0 || size_ == 0);
  }
}

void Core::QueueDueTasks(Lock& lock) {
  if (resting_.empty()) return;
  const auto end = resting_.upper_bound(Now());
  if (end == resting_.begin()) return;
  Tasks due;
  Tasks swept;
  for (auto it = resting_.begin(); it != end; it = resting_.erase(it)) {
    (it->second->finished() ? swept : due).push_back(std::move(it->second));
  }
  if (queue_.room() < due.size()) queue_.Sweep(swept);
  queue_.Push(due);
  RouseWatcher();
  lock.unlock();
  work_.notify_one();
  due.clear();
  swept.clear();
  lock.lock();
}

void Core::Look(Lock& lock) {
  const TimePoint now = Now();
  const TimePoint expected = last_tick() + options_.tick;
  std::optional<Suspension> suspension;
  if (now - expected > options_.suspension_after) suspension = {expected};
  std::vector<Sighting> sightings = Survey(now, suspension);
  // When limbo has room again, the task that has held its slot longest goes.
  std::ranges::sort(sightings, std::greater(),
                    [](const Sighting& s) { return s.activity.running_for; });
  lock.unlock();
  for (Sighting& sighting : sightings) {
    if (Task::PhaseOf(sighting.state) == Task::Phase::kRunning) Judge(sighting);
  }
  sightings.clear();
  FillSlots();
  last_tick_ = now;
  lock.lock();
}

std::vector<Core::Sighting> Core::Survey(TimePoint now,
                                         std::optional<Suspension> suspension) {
  std::vector<Sighting> sightings;
  sightings.reserve(slots_.size() + limbo_.size());
  const auto observe = [&](const std::shared_ptr<Runner>& runner) {
    if (runner == nullptr) return;
    Sighting& sighting = sightings.emplace_back(Sighting{.runner = runner});
    Activity& activity = sighting.activity;
    activity.slot = runner->slot;
    activity.thread = runner->thread;
    activity.detached = runner->detached;
    Task* task = runner->task.exchange(nullptr);
    if (task == nullptr) return;

    const auto since = [now](TimePoint then) {
      return std::max(now - then, Duration::zero());
    };
    if (suspension) {
      runner->suspended += since(std::max(suspension->from, runner->started));
    }
    activity.running_for = since(runner->started + runner->suspended);
    const auto heartbeats = task->heartbeats_.load(std::memory_order_relaxed);
    if (std::exchange(runner->heartbeats, heartbeats) != heartbeats) {
      runner->last_heartbeat = activity.running_for;
    }
    // A survey between a suspension and the next tick overstates the time.
    runner->last_heartbeat =
        std::min(runner->last_heartbeat, activity.running_for);
    activity.silent_for = activity.running_for - runner->last_heartbeat;
    activity.task = *runner->owner;
    sighting.state = task->state_;
    activity.stuck = (sighting.state & Task::kStuck) != 0;
    runner->task = task;
  };
  std::ranges::for_each(slots_, observe);
  std::ranges::for_each(limbo_, observe);
  return sightings;
}

void Core::Judge(Sighting& sighting) {
  Activity& activity = sighting.activity;
  Task& task = *activity.task;
  bool stuck = activity.stuck;
  try {
    const std::optional<bool> own = task.IsStuck(activity);
    stuck =
        own ? *own : options_.stuck_policy && options_.stuck_policy(activity);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the last verdict stands.
  }
  const bool needs_limbo = stuck && !activity.detached;
  if (stuck == activity.stuck && !needs_limbo) return;

  Lock lock(mutex_);
  const bool detach = needs_limbo && limbo_.size() < MaxLimbo();
  if (stuck == activity.stuck && !detach) return;
  std::uint64_t state = task.state_;
  std::uint64_t next = 0;
  do {
    // The run ended while it was being judged: the verdict is void.
    if (state / Task::kOneRun != sighting.state / Task::kOneRun) return;
    next = stuck ? state | Task::kStuck | Task::kLate : state & ~Task::kStuck;
  } while (!task.state_.compare_exchange_weak(state, next | Task::kHeld));
  if (detach) Detach(sighting.runner);
  lock.unlock();

  const Change change = !stuck           ? Change::kMoving
                        : activity.stuck ? Change::kDetached
                                         : Change::kStuck;
  activity.stuck = stuck;
  activity.detached = activity.detached || detach;
  if (detach) FillSlots();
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
  runner->leaving = true;
  limbo_.push_back(runner);
  slots_[runner->slot] = nullptr;
  ++replaced_;
}

std::size_t Core::MaxLimbo() const {
  return options_.max_limbo.value_or(
      std::max(kLeastDefaultLimbo, kDefaultLimboPerSlot * size_));
}

Snapshot Core::Inspect() {
  Tasks swept;
  const Lock lock(mutex_);
  queue_.Sweep(swept);
  Snapshot snapshot{.slots = size_,
                    .queued = queue_.size(),
                    .limbo = limbo_.size(),
                    .max_limbo = MaxLimbo(),
                    .replaced = replaced_,
                    .degraded = short_of_threads_};
  for (Sighting& sighting : Survey(Now())) {
    const Activity& activity =
        snapshot.threads.emplace_back(std::move(sighting.activity));
    if (activity.stuck && !activity.detached) snapshot.degraded = true;
  }
  return snapshot;
}

}  // namespace drover::pool::internal
