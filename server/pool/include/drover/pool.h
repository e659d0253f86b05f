// A thread pool for work that can hang. A watcher thread asks a policy whether
// each running task is stuck. The thread of a stuck task is detached into
// "limbo", and a new thread takes its slot, so the pool keeps its capacity.
//
//   Pool pool({.slots = 4, .stuck_policy = RunningLongerThan(5s)});
//   auto size = pool.Submit([path] { return file_size(path); });
//   if (size.Wait(10s)) Use(size.Get());

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "drover/pool/future.h"
#include "drover/pool/task.h"

namespace drover::pool {

// A monotonic clock. Any thread may read it.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint Now() const = 0;
};

struct Options {
  // How many tasks run at once, not counting those in limbo. May be 0.
  std::size_t slots = 1;
  // The most threads that may be in limbo. The default is the larger of 64 and
  // 4 x slots.
  std::optional<std::size_t> max_limbo;
  // The most tasks that may wait for a slot. It also limits periodic tasks, and
  // the extra slots of Pool::StartNow.
  std::size_t max_queued = std::size_t{1} << 16U;
  // The policy for tasks that have none of their own. If it is empty, those
  // tasks are never stuck.
  StuckPolicy stuck_policy;
  // How often the watcher checks the running tasks. An idle pool is checked 50
  // times less often.
  Duration tick = std::chrono::milliseconds(20);
  // If a tick is late by more than this, the pool assumes that the process was
  // suspended, and does not count the delay as running time.
  Duration suspension_after = std::chrono::milliseconds(100);
  // The grace period that the destructor passes to Shutdown.
  Duration shutdown_grace = std::chrono::seconds(1);
  // Measures running times and periods. Null means std::chrono::steady_clock.
  std::shared_ptr<const Clock> clock;
  // Replaces std::thread for the slots, for example to set a stack size. It
  // must run its argument on a new detached thread, or throw, in which case the
  // pool tries again at its next tick.
  std::function<void(std::function<void()>)> start_thread;
  // The pool's threads are named NAME-SLOT and NAME-watch, except those that
  // `start_thread` starts. Only the first 9 bytes are used.
  std::string name = "pool";
};

// Says that a task for Pool::StartNow continues work that began elsewhere.
struct Resumption {
  // The slot that the task takes, unless another task is running in it. If that
  // is one of the pool's own slots, no other task starts there meanwhile.
  std::size_t slot = 0;
  // The task takes no slot but starts in limbo, even if that is full.
  bool detached = false;
  // The values that Activity goes on from.
  Duration running_for{};
  Duration silent_for{};
};

// Whether the pool accepted a submission, and if not, why.
enum class Admission { kAccepted, kQueueFull, kShutDown };

// Thrown by Pool::Submit.
class Refused : public std::runtime_error {
 public:
  explicit Refused(Admission why);
  Admission why() const { return why_; }

 private:
  Admission why_;
};

// The state of a pool at one moment, as Pool::Inspect returns it.
struct Snapshot {
  std::vector<Activity> threads;  // Slots in order, then limbo.
  std::size_t slots = 0;
  std::size_t queued = 0;
  std::size_t limbo = 0;
  std::size_t max_limbo = 0;
  std::uint64_t replaced = 0;  // How many threads have ever been detached.
  // The pool is below capacity: a stuck task holds a slot because limbo is
  // full, or a thread could not be created.
  bool degraded = false;
};

// Thread-safe. Tasks start in the order in which they were submitted.
class Pool {
 public:
  // Throws std::invalid_argument if `tick` or `max_queued` is out of range,
  // and std::system_error if the watcher cannot start.
  explicit Pool(Options options);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Queues `function`, which takes a Context& or nothing. It may outlive the
  // pool, so it must own what it captures. Never blocks. Throws Refused, or
  // std::invalid_argument if `repeat_after` is not positive.
  template <typename F>
  Future<internal::ResultOf<F>> Submit(F function, TaskOptions options = {}) {
    auto task = std::make_shared<internal::FunctionTask<F>>(std::move(function),
                                                            std::move(options));
    const Admission admission = TrySubmit(task);
    if (admission != Admission::kAccepted) throw Refused(admission);
    return Future<internal::ResultOf<F>>(std::move(task));
  }

  // Queues all of `tasks` or none, with one lock and one wake-up. Throws
  // std::invalid_argument if one is null or has been submitted before.
  [[nodiscard]] Admission TrySubmit(
      std::span<const std::shared_ptr<Task>> tasks);
  [[nodiscard]] Admission TrySubmit(const std::shared_ptr<Task>& task) {
    return TrySubmit(std::span(&task, 1));
  }

  // Starts `task` at once, in an extra slot that goes when the task ends. That
  // slot has the lowest number beyond the pool's own that is free. The task is
  // watched like any other, and is running on return, so it cannot be
  // withdrawn. Throws std::invalid_argument if it is null or periodic or has
  // been submitted before, or if `resumption` has a slot number of 2^20 or
  // more.
  [[nodiscard]] Admission StartNow(
      const std::shared_ptr<Task>& task,
      const std::optional<Resumption>& resumption = std::nullopt);

  // From now on, a queued task starts only if `slots` others stay idle. This
  // makes room for tasks that need more than a slot, or that run beyond them.
  void KeepIdle(std::size_t slots);

  // Changes the number of slots without waiting. A surplus slot is removed when
  // its task ends.
  void Resize(std::size_t slots);

  Snapshot Inspect() const;

  // When the watcher began its last complete tick, by Options::clock. This
  // takes no lock, so it returns even if the watcher hangs.
  TimePoint last_tick() const;

  // Refuses new tasks, withdraws queued ones and asks running ones to stop.
  // Waits up to `grace` for those that are neither stuck nor in limbo, then
  // abandons the rest: their memory and futures stay valid, but no policy or
  // listener is called again. Returns true if no thread was left running.
  bool Shutdown(Duration grace);

 private:
  const Duration shutdown_grace_;
  const std::shared_ptr<internal::Core> core_;
};

}  // namespace drover::pool
