#include "server/pool/core.h"

#include <pthread.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace drover::pool::internal {
namespace {

// How long Shutdown waits for threads that are between tasks or in a listener.
constexpr auto kListenerGrace = std::chrono::seconds(2);

// Cancels on a new thread if possible, because Cancel runs the task's stop
// callbacks, which are user code and can hang.
void CancelInBackground(const std::shared_ptr<Task>& task) {
  try {
    std::thread([task] { task->Cancel(); }).detach();
  } catch (const std::system_error&) {
    task->Cancel();
  }
}

// Linux limits a thread's name to 15 bytes, so the pool's name is cut.
void NameThisThread(const std::string& pool, const std::string& role) {
  constexpr std::size_t kPoolBytes = 9;
  pthread_setname_np(pthread_self(),
                     (pool.substr(0, kPoolBytes) + "-" + role).c_str());
}

}  // namespace

// The queue has twice the capacity that Submit may use, so that there is always
// room to queue a periodic task again.
Core::Core(Options options)
    : queue_(2 * options.max_queued),
      options_(std::move(options)),
      last_tick_(Now()),
      size_(options_.slots),
      slots_(size_) {}

void Core::Start() {
  {
    const MutexLock lock(mutex_);
    watcher_ = std::thread([self = shared_from_this()] {
      NameThisThread(self->options_.name, "watch");
      self->RunWatcher();
    });
  }
  FillVacantSlots();
}

Admission Core::Submit(std::span<const std::shared_ptr<Task>> tasks) {
  std::size_t periodic = 0;
  for (const std::shared_ptr<Task>& task : tasks) {
    if (task == nullptr || task->phase() != Task::Phase::kNew) {
      throw std::invalid_argument("a task is null or was submitted before");
    }
    if (!task->repeat_after_) continue;
    if (*task->repeat_after_ <= Duration::zero()) {
      throw std::invalid_argument("repeat_after must be positive");
    }
    ++periodic;
  }
  Tasks removed;
  MutexLock lock(mutex_);
  if (closing_) return Admission::kShutDown;
  const auto fits = [&] {
    return queue_.size() + tasks.size() <= options_.max_queued;
  };
  if (!fits()) queue_.RemoveWithdrawn(removed);
  if (!fits() || !HasRoomForPeriodic(periodic, removed)) {
    return Admission::kQueueFull;
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (tasks[i]->Advance(Task::Phase::kNew, Task::Phase::kQueued)) continue;
    for (const auto& earlier : tasks.first(i)) earlier->Withdraw();
    throw std::invalid_argument("a task was submitted twice");
  }
  for (std::size_t i = 0; periodic > 0 && i < tasks.size(); ++i) {
    if (tasks[i]->repeat_after_) periodic_.push_back(tasks[i]);
  }
  queue_.Push(tasks);
  WakeWatcher();
  lock.unlock();
  // One wake-up is enough: a thread that finds more work wakes the next one.
  work_available_.notify_one();
  return Admission::kAccepted;
}

bool Core::HasRoomForPeriodic(std::size_t count, Tasks& removed) {
  const auto fits = [&]() DROVER_REQUIRES(mutex_) {
    return periodic_.size() + count <= options_.max_queued;
  };
  if (fits()) return true;
  std::erase_if(periodic_, [&](const std::weak_ptr<Task>& weak) {
    const auto& task = removed.emplace_back(weak.lock());
    return task == nullptr || task->finished();
  });
  std::erase_if(delayed_,
                [](const auto& entry) { return entry.second->finished(); });
  return fits();
}

void Core::WakeWatcher() {
  submitted_since_tick_ = true;
  if (std::exchange(watcher_idle_, false)) wake_watcher_.notify_one();
}

void Core::Resize(std::size_t slots) {
  {
    const MutexLock lock(mutex_);
    if (closing_) return;
    size_ = slots;
    slots_.resize(std::max(slots_.size(), size_));
    for (const auto& runner : slots_) {
      if (runner) runner->exiting = runner->slot >= size_;
    }
    WakeWatcher();
  }
  work_available_.notify_all();
  FillVacantSlots();
}

void Core::KeepIdle(std::size_t slots) {
  {
    const MutexLock lock(mutex_);
    kept_idle_ = slots;
  }
  work_available_.notify_one();
}

void Core::FillVacantSlots() {
  MutexLock lock(mutex_);
  while (!threadless_.empty()) {
    const std::shared_ptr<Runner> runner = std::move(threadless_.back());
    threadless_.pop_back();
    lock.unlock();
    if (!StartThread(runner)) return;
    lock.lock();
  }
  for (std::size_t slot = 0; slot < size_; ++slot) {
    if (slots_[slot]) continue;
    const auto runner = slots_[slot] = std::make_shared<Runner>(slot);
    lock.unlock();
    if (!StartThread(runner)) return;
    lock.lock();
  }
  thread_start_failed_ = !threadless_.empty();
}

bool Core::StartThread(const std::shared_ptr<Runner>& runner) {
  try {
    auto work = [self = shared_from_this(), runner] {
      self->RunTasks(*runner);
    };
    if (options_.start_thread) {
      options_.start_thread(std::move(work));
    } else {
      std::thread(std::move(work)).detach();
    }
    return true;
  } catch (...) {
    const MutexLock lock(mutex_);
    if (runner->given) {
      threadless_.push_back(runner);
    } else {
      Remove(*runner);
    }
    thread_start_failed_ = true;
    return false;
  }
}

void Core::Remove(const Runner& runner) {
  if (runner.detached) {
    std::erase_if(limbo_, [&](const auto& r) { return r.get() == &runner; });
  } else {
    slots_[runner.slot] = nullptr;
  }
  changed_.notify_all();
}

void Core::RunTasks(Runner& runner) {
  if (!options_.start_thread)
    NameThisThread(options_.name, std::to_string(runner.slot));
  {
    const MutexLock lock(mutex_);
    runner.thread = std::this_thread::get_id();
  }
  std::shared_ptr<Task> task;
  while (AwaitTask(runner, task)) {
    while (task != nullptr) {
      Execute(runner, task);
      task.reset();
      // Only AwaitTask knows how many slots are idle.
      if (!runner.exiting && kept_idle_ == 0) task = queue_.Take();
    }
  }
}

bool Core::AwaitTask(Runner& runner, std::shared_ptr<Task>& task) {
  MutexLock lock(mutex_);
  runner.busy = runner.given != nullptr;
  ++idle_runners_;
  work_available_.wait(lock, [&]() DROVER_REQUIRES(mutex_) {
    return runner.given != nullptr || runner.exiting ||
           (idle_runners_ > kept_idle_ && (task = queue_.Take()) != nullptr);
  });
  --idle_runners_;
  if (runner.given != nullptr) {
    task = std::move(runner.given);
    runner.owner = &task;
  }
  runner.busy = task != nullptr;
  if (task == nullptr) Remove(runner);
  lock.unlock();
  if (queue_.size() > 0) work_available_.notify_one();
  return task != nullptr;
}

void Core::Publish(Runner& runner, const std::shared_ptr<Task>& task,
                   const Resumption& resumption) const {
  runner.owner = &task;
  runner.started = Now();
  runner.ran_before = resumption.running_for;
  runner.suspended = Duration::zero();
  runner.last_heartbeat = resumption.running_for - resumption.silent_for;
  runner.heartbeats = task->heartbeats_.load(std::memory_order_relaxed);
  runner.task = task.get();
}

void Core::Execute(Runner& runner, const std::shared_ptr<Task>& task) {
  // A task from StartNow is already published and running.
  bool runs = task->phase() == Task::Phase::kRunning;
  if (!runs) {
    // The task is published before closing_ is read. So either Shutdown sees
    // the task and cancels it, or this thread sees closing_ and withdraws it.
    Publish(runner, task);
    if (closing_ || (task->state_ & Task::kCancelled) != 0) task->Withdraw();
    runs =
        task->Advance(Task::Phase::kQueued, Task::Phase::kRunning).has_value();
  }

  Outcome outcome;
  std::optional<std::uint64_t> ended;
  if (runs) {
    try {
      Context context(*task, runner.slot);
      task->Run(context);
    } catch (...) {
      outcome.error = std::current_exception();
    }
    ended = EndRun(*task);
  }
  if (runner.task.exchange(nullptr) == nullptr) {
    // ObserveThreads has borrowed the task, and puts it back before it unlocks.
    const MutexLock lock(mutex_);
    runner.task = nullptr;
  }
  if (!ended || (*ended & Task::kAbandoned) != 0) return;

  outcome.late = (*ended & Task::kLate) != 0;
  try {
    task->OnEnd(outcome);
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
  if (task->repeat_after_) ScheduleNextRun(task);
}

std::uint64_t Core::EndRun(Task& task) {
  std::uint64_t state = task.state_;
  std::uint64_t next = 0;
  do {
    // Wait for the watcher's call to OnChange, as OnEnd must come after it.
    if ((state & Task::kHeld) != 0) {
      MutexLock lock(mutex_);
      changed_.wait(lock, [&] {
        state = task.state_;
        return (state & Task::kHeld) == 0;
      });
    }
    const bool repeats = task.repeat_after_ &&
                         (state & (Task::kCancelled | Task::kAbandoned)) == 0;
    next = Task::WithPhase(state & ~(Task::kStuck | Task::kLate),
                           repeats ? Task::Phase::kQueued : Task::Phase::kDone);
  } while (!task.state_.compare_exchange_weak(state, next + Task::kOneRun));
  if ((state & Task::kAwaited) != 0) Task::WakeWaiters();
  return state;
}

void Core::ScheduleNextRun(const std::shared_ptr<Task>& task) {
  if (task->finished()) return;
  const TimePoint now = Now();
  const TimePoint due =
      now + std::min(*task->repeat_after_, TimePoint::max() - now);
  const MutexLock lock(mutex_);
  if (closing_) {
    task->Withdraw();
    return;
  }
  const auto entry = delayed_.emplace(due, task);
  if (entry == delayed_.begin()) wake_watcher_.notify_one();
}

bool Core::Shutdown(Duration grace) {
  const TimePoint deadline = DeadlineIn(grace);
  Tasks dropped;
  std::vector<Observation> seen;
  MutexLock lock(mutex_);
  const auto no_threads_left = [&]() DROVER_REQUIRES(mutex_) {
    return limbo_.empty() &&
           std::ranges::count(slots_, nullptr) == std::ssize(slots_);
  };
  if (closing_.exchange(true)) return no_threads_left();

  size_ = 0;
  for (const auto& runner : slots_) {
    if (runner) runner->exiting = true;
  }
  work_available_.notify_all();
  while (auto task = queue_.Take()) dropped.push_back(std::move(task));
  for (auto& [due, task] : std::exchange(delayed_, {})) dropped.push_back(task);
  seen = ObserveThreads(Now());
  lock.unlock();
  for (const auto& task : dropped) task->Withdraw();
  for (const Observation& observation : seen) {
    if (observation.activity.task)
      CancelInBackground(observation.activity.task);
  }

  // These observations are destroyed under the lock. They never hold the last
  // reference to a task, because `seen` or the task's thread also has one.
  const auto every_thread = [&](auto predicate) {
    return [this, predicate]() DROVER_REQUIRES(mutex_) {
      return std::ranges::all_of(ObserveThreads(Now()), predicate);
    };
  };
  // Wait for the running tasks that are not stuck, then stop the watcher.
  lock.lock();
  changed_.wait_until(lock, deadline, every_thread([](const Observation& s) {
                        return s.activity.stuck || s.activity.detached;
                      }));
  watching_ = false;
  wake_watcher_.notify_one();
  std::thread watcher = std::move(watcher_);
  lock.unlock();
  if (watcher.get_id() == std::this_thread::get_id()) {
    watcher.detach();
  } else {
    watcher.join();
  }

  // Abandon the tasks that are still running, so that they call no listener,
  // and wait for the threads that are outside a task to exit.
  lock.lock();
  for (const Observation& observation : seen) {
    if (const auto& task = observation.activity.task) {
      task->state_.fetch_or(Task::kAbandoned);
    }
  }
  changed_.wait_for(lock, kListenerGrace,
                    every_thread([](const Observation& s) {
                      return s.activity.task != nullptr ||
                             s.activity.thread == std::this_thread::get_id();
                    }));
  return no_threads_left();
}

}  // namespace drover::pool::internal
