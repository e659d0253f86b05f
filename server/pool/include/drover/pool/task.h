// Task, the unit of work of a Pool, and the types that say whether one is
// stuck.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <thread>

namespace drover::pool {

using Duration = std::chrono::steady_clock::duration;
using TimePoint = std::chrono::steady_clock::time_point;

namespace internal {
class Core;
class TaskQueue;
}  // namespace internal

class Task;

// What one of the pool's threads is doing. Neither duration counts time for
// which the process was suspended.
struct Activity {
  std::shared_ptr<Task> task;  // Null when the thread is idle.
  std::size_t slot = 0;        // For a detached thread, the slot it once held.
  std::thread::id thread;
  Duration running_for{};
  Duration silent_for{};  // Since the last heartbeat, or else since the start.
  bool stuck = false;
  bool detached = false;  // The thread is in limbo and ends with its task.
};

// Returns whether a running task is stuck now. It is called at every tick, also
// for stuck tasks, so it can change its answer. It runs on the watcher thread
// and must not block. If it throws, its previous answer stands.
using StuckPolicy = std::function<bool(const Activity&)>;

// A policy under which a task is stuck once it has run for `limit`.
StuckPolicy RunningLongerThan(Duration limit);

// A policy under which a task is stuck while its last heartbeat is `limit` old.
StuckPolicy SilentLongerThan(Duration limit);

// A change in whether a running task is stuck.
enum class Change {
  kStuck,     // Activity::detached says whether limbo had room.
  kDetached,  // A stuck task that had kept its slot has now gone to limbo.
  kMoving,    // No longer stuck. A detached task stays detached.
};

// How a run ended.
struct Outcome {
  std::exception_ptr error;  // What Run threw, if anything.
  bool late = false;         // The run had been declared stuck at some time.
};

// The pool's services to a running task. Valid until Task::Run returns.
class Context {
 public:
  // The slot's number, from 0. A replacement thread inherits the number, so a
  // task in limbo can have the same one as a running task.
  std::size_t slot() const { return slot_; }
  std::stop_token stop_token() const;
  // Signals progress, at the cost of one relaxed atomic addition.
  void Heartbeat();

 private:
  friend class internal::Core;
  Context(Task& task, std::size_t slot) : task_(task), slot_(slot) {}

  Task& task_;
  std::size_t slot_;
};

// A unit of work. Pool::Submit makes one from a function; derive from Task to
// submit batches or to override its hooks. A task is submitted at most once.
// Its public methods are thread-safe and stay usable after the pool is gone.
class Task {
 public:
  enum class Phase : std::uint8_t {
    kNew,
    kQueued,  // Also a periodic task between two runs.
    kRunning,
    kDone,
    kWithdrawn,
  };

  Task() = default;
  // Makes a periodic task, which is queued again `repeat_after` after each run
  // ends, even a failed run, until it is cancelled. The pause must be positive.
  explicit Task(std::optional<Duration> repeat_after)
      : repeat_after_(repeat_after) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // Describes the task for people. Any thread may call this at any time.
  virtual std::string Describe() const { return {}; }

  Phase phase() const { return PhaseOf(state_.load()); }
  // Whether the task is done or withdrawn.
  bool finished() const { return phase() >= Phase::kDone; }

  // Takes back a queued task, so that it will not run. Returns false if the
  // task is not queued. Lock-free unless a thread is waiting for the task.
  bool Withdraw();

  // Withdraws the task if it is queued, and otherwise requests a stop and ends
  // its repetition. The task's stop callbacks run on the calling thread.
  void Cancel();

  // Waits until one of `tasks` has finished, and returns its index. Returns
  // nothing at `deadline`, or if `tasks` is empty.
  static std::optional<std::size_t> WaitForAny(std::span<Task* const> tasks,
                                               TimePoint deadline);

 protected:
  // Does the work. It may outlive the pool, so it must own all that it uses.
  virtual void Run(Context& context) = 0;

  // The task's own StuckPolicy. Returning nothing defers to the pool's policy.
  virtual std::optional<bool> IsStuck(const Activity& /*activity*/) {
    return std::nullopt;
  }

  // OnChange runs on the watcher thread. OnEnd runs on the task's thread, once
  // the run's result can be read. The calls for one run never overlap, and
  // OnEnd is the last. They run under no lock and must not block, and their
  // exceptions are ignored. Neither is called after Pool::Shutdown has
  // returned.
  virtual void OnChange(Change /*change*/, const Activity& /*activity*/) {}
  virtual void OnEnd(const Outcome& /*outcome*/) {}

 private:
  friend class Context;
  friend class internal::Core;
  friend class internal::TaskQueue;

  // state_ holds a Phase, these flags and, in the remaining bits, a count of
  // runs. The watcher marks a task stuck by compare-and-swap on the whole word,
  // so its decision cannot land on a later run than the one that it observed.
  static constexpr std::uint64_t kPhaseMask = 0x7;
  static constexpr std::uint64_t kStuck = 1U << 3U;
  // This run has been stuck at some time.
  static constexpr std::uint64_t kLate = 1U << 4U;
  // The watcher is in OnChange, and the run may not end until that returns.
  static constexpr std::uint64_t kHeld = 1U << 5U;
  // A thread has waited for the task in WaitForAny.
  static constexpr std::uint64_t kAwaited = 1U << 6U;
  static constexpr std::uint64_t kCancelled = 1U << 7U;
  // Shutdown has stopped waiting for the task.
  static constexpr std::uint64_t kAbandoned = 1U << 8U;
  static constexpr std::uint64_t kOneRun = 1U << 9U;

  static Phase PhaseOf(std::uint64_t state) {
    return static_cast<Phase>(state & kPhaseMask);
  }
  static std::uint64_t WithPhase(std::uint64_t state, Phase phase) {
    return (state & ~kPhaseMask) | static_cast<std::uint64_t>(phase);
  }
  // Counts the withdrawals in all pools. While it is unchanged, a queue need
  // not search for withdrawn tasks.
  static std::uint64_t withdrawals();
  static void WakeWaiters();

  // Changes the phase if it is `from`, and returns the previous state word.
  std::optional<std::uint64_t> Advance(Phase from, Phase to);

  std::atomic<std::uint64_t> state_{0};
  std::atomic<std::uint32_t> heartbeats_{0};
  std::stop_source stop_;
  const std::optional<Duration> repeat_after_;
  // Keeps the task alive while it is in a TaskQueue, which stores raw pointers.
  std::shared_ptr<Task> queued_self_;
};

inline std::stop_token Context::stop_token() const {
  return task_.stop_.get_token();
}

inline void Context::Heartbeat() {
  task_.heartbeats_.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace drover::pool
