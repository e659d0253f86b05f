// A unit of work for a Pool, and what the pool's watcher can say about it.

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

// What one thread is doing. Time for which the process was suspended is left
// out of both durations.
struct Activity {
  std::shared_ptr<Task> task;  // Null when the thread is idle.
  std::size_t slot = 0;        // For a detached thread, the slot it once held.
  std::thread::id thread;
  Duration running_for{};
  Duration silent_for{};  // Since the last heartbeat, or else since the start.
  bool stuck = false;
  bool detached = false;  // The thread is in limbo and ends with its task.
};

// Says whether a running task is stuck now. It is asked at every tick, also
// about stuck tasks, so it can take its verdict back. Runs on the watcher and
// must not block. If it throws, the last verdict stands.
using StuckPolicy = std::function<bool(const Activity&)>;

// Stuck once a task has run for `limit`.
StuckPolicy RunningLongerThan(Duration limit);

// Stuck while a task has sent no heartbeat for `limit`.
StuckPolicy SilentLongerThan(Duration limit);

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

// What a running task may ask of its pool. Valid until Run returns.
class Context {
 public:
  // In [0, slots). A replacement thread inherits the number, so a task in
  // limbo shares it with a running one.
  std::size_t slot() const { return slot_; }
  std::stop_token stop_token() const;
  // Says that the task is getting somewhere. One relaxed atomic addition.
  void Heartbeat();

 private:
  friend class internal::Core;
  Context(Task& task, std::size_t slot) : task_(task), slot_(slot) {}

  Task& task_;
  std::size_t slot_;
};

// Derive from Task for batches and full control; Pool::Submit makes one from a
// function. A task is submitted at most once. Its public methods are
// thread-safe and stay usable after the pool is gone.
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
  // A periodic task: queued again `repeat_after` after each run has ended,
  // however it ended, until it is cancelled. A pool refuses it unless that is
  // positive.
  explicit Task(std::optional<Duration> repeat_after)
      : repeat_after_(repeat_after) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // What the task is, for people. Any thread may call it at any time.
  virtual std::string Describe() const { return {}; }

  Phase phase() const { return PhaseOf(state_.load()); }
  // Done or withdrawn.
  bool finished() const { return phase() >= Phase::kDone; }

  // Takes a queued task back. True means that it will not run; false that it
  // is not queued. Lock-free unless somebody is waiting for the task.
  bool Withdraw();

  // Withdraws the task if it is queued, and otherwise requests a stop and ends
  // its repetition. The task's stop callbacks run on the calling thread.
  void Cancel();

  // Waits until one of `tasks` has finished and gives its index, or nothing at
  // `deadline` or if there are no tasks.
  static std::optional<std::size_t> WaitForAny(std::span<Task* const> tasks,
                                               TimePoint deadline);

 protected:
  // The work. It may block for ever, and so must own all that it touches.
  virtual void Run(Context& context) = 0;

  // This task's own StuckPolicy; nothing leaves the verdict to the pool's.
  virtual std::optional<bool> IsStuck(const Activity& /*activity*/) {
    return std::nullopt;
  }

  // OnChange runs on the watcher, OnEnd on the task's thread once the run's
  // result can be read. Those of one run never overlap and OnEnd is the last.
  // They run under no lock and must not block; what they throw is dropped.
  // Neither is called after Pool::Shutdown has returned.
  virtual void OnChange(Change /*change*/, const Activity& /*activity*/) {}
  virtual void OnEnd(const Outcome& /*outcome*/) {}

 private:
  friend class Context;
  friend class internal::Core;
  friend class internal::TaskQueue;

  // The state word: a Phase, these flags, and the number of the run. A verdict
  // is a compare-and-swap on it, so it reaches only the run it was made about.
  static constexpr std::uint64_t kPhaseMask = 0x7;
  static constexpr std::uint64_t kStuck = 1U << 3U;
  static constexpr std::uint64_t kLate = 1U << 4U;
  static constexpr std::uint64_t kHeld = 1U << 5U;  // The run may not end yet.
  static constexpr std::uint64_t kAwaited = 1U << 6U;
  static constexpr std::uint64_t kCancelled = 1U << 7U;
  static constexpr std::uint64_t kAbandoned = 1U << 8U;  // By Shutdown.
  static constexpr std::uint64_t kOneRun = 1U << 9U;

  static Phase PhaseOf(std::uint64_t state) {
    return static_cast<Phase>(state & kPhaseMask);
  }
  static std::uint64_t WithPhase(std::uint64_t state, Phase phase) {
    return (state & ~kPhaseMask) | static_cast<std::uint64_t>(phase);
  }
  // How many tasks have been withdrawn, from any pool.
  static std::uint64_t withdrawals();
  static void WakeWaiters();

  // Changes the phase if it is `from`, and gives the state that it replaced.
  std::optional<std::uint64_t> Advance(Phase from, Phase to);

  std::atomic<std::uint64_t> state_{0};
  std::atomic<std::uint32_t> heartbeats_{0};
  std::stop_source stop_;
  const std::optional<Duration> repeat_after_;
  std::shared_ptr<Task> queued_self_;  // The queue's reference.
};

inline std::stop_token Context::stop_token() const {
  return task_.stop_.get_token();
}

inline void Context::Heartbeat() {
  task_.heartbeats_.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace drover::pool
