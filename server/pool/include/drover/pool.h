// A thread pool for work that can hang. A watcher asks a policy about every
// running task; the thread of a stuck one is detached into limbo and another
// takes its slot, so the pool keeps its strength.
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
  // The most threads in limbo. Unset: the larger of 64 and 4 x slots.
  std::optional<std::size_t> max_limbo;
  // The most tasks waiting for a slot, and the most periodic tasks.
  std::size_t max_queued = std::size_t{1} << 16U;
  // For tasks with no policy of their own. Empty: they are never stuck.
  StuckPolicy stuck_policy;
  // How often the watcher looks while there is work; 50 times less often while
  // there is none.
  Duration tick = std::chrono::milliseconds(20);
  // A tick later than this is taken for a suspension of the process, which is
  // not held against any task.
  Duration suspension_after = std::chrono::milliseconds(100);
  // The grace that the destructor gives to Shutdown.
  Duration shutdown_grace = std::chrono::seconds(1);
  // Measures run times and periods. Null: std::chrono::steady_clock.
  std::shared_ptr<const Clock> clock;
  // Runs its argument on a new detached thread, or throws; the pool tries again
  // at its next tick. For stack sizes and the like. Empty: std::thread.
  std::function<void(std::function<void()>)> start_thread;
  // Its threads are called NAME-SLOT and NAME-watch, apart from those that
  // `start_thread` starts. Only the first 9 bytes are used.
  std::string name = "pool";
};

enum class Admission { kAccepted, kQueueFull, kShutDown };

// Thrown by Pool::Submit.
class Refused : public std::runtime_error {
 public:
  explicit Refused(Admission why);
  Admission why() const { return why_; }

 private:
  Admission why_;
};

struct Snapshot {
  std::vector<Activity> threads;  // Slots in order, then limbo.
  std::size_t slots = 0;
  std::size_t queued = 0;
  std::size_t limbo = 0;
  std::size_t max_limbo = 0;
  std::uint64_t replaced = 0;  // Threads ever detached.
  // Below strength: a stuck task holds a slot because limbo is full, or a
  // thread could not be created.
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

  // Does not wait: a surplus slot goes when its task ends.
  void Resize(std::size_t slots);

  Snapshot Inspect() const;

  // When the watcher began its last complete look, by Options::clock. Takes no
  // lock, so it answers even if the watcher is wedged.
  TimePoint last_tick() const;

  // Refuses new tasks, withdraws queued ones and requests a stop of running
  // ones. Waits up to `grace` for those that are neither stuck nor in limbo,
  // then abandons the rest: they keep their memory and their futures, but no
  // policy or listener is called again. True if no thread was left behind.
  bool Shutdown(Duration grace);

 private:
  const Duration shutdown_grace_;
  const std::shared_ptr<internal::Core> core_;
};

}  // namespace drover::pool
