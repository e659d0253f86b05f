#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "drover/pool.h"
#include "server/pool/task_queue.h"

namespace drover::pool::internal {

// A pool's state. Each of its threads holds a reference, so one that wakes
// after the Pool is gone touches live memory. Public methods are as on Pool.
class Core : public std::enable_shared_from_this<Core> {
 public:
  explicit Core(Options options);

  void Start();
  Admission Submit(std::span<const std::shared_ptr<Task>> tasks);
  void Resize(std::size_t slots);
  Snapshot Inspect();
  TimePoint last_tick() const { return last_tick_; }
  bool Shutdown(Duration grace);

 private:
  using Lock = std::unique_lock<std::mutex>;
  // Tasks to release once the lock is, as their destructors are users' code.
  using Tasks = std::vector<std::shared_ptr<Task>>;

  // One thread, in a slot or in limbo.
  struct Runner {
    explicit Runner(std::size_t slot_number) : slot(slot_number) {}

    const std::size_t slot;
    // Set under mutex_ when the runner should take no further task.
    std::atomic<bool> exiting{false};
    std::thread::id thread;  // Guarded by mutex_.
    bool detached = false;   // Guarded by mutex_.

    // The runner's task, lent out: a holder of mutex_ may swap it for null to
    // read it and the fields below, and puts it back before it unlocks. While
    // it is not lent, those fields are the runner's.
    std::atomic<Task*> task{nullptr};
    const std::shared_ptr<Task>* owner = nullptr;
    TimePoint started;
    Duration suspended{};
    Duration last_heartbeat{};  // In running time.
    std::uint32_t heartbeats = 0;
  };

  // A run as the watcher saw it.
  struct Observation {
    std::shared_ptr<Runner> runner;
    Activity activity;
    std::uint64_t state = 0;
  };

  // The part of the time since `from` in which the process stood still.
  struct Suspension {
    TimePoint from;
  };

  // Runners (core.cc).
  void FillSlots();
  void RunTasks(Runner& runner);
  std::shared_ptr<Task> AwaitTask(Runner& runner);
  void Execute(Runner& runner, const std::shared_ptr<Task>& task);
  std::uint64_t EndRun(Task& task);
  void ScheduleNextRun(const std::shared_ptr<Task>& task);
  void Remove(const Runner& runner);  // Requires mutex_.
  bool HasRoomForPeriodic(std::size_t count, Tasks& removed);  // Likewise.
  void WakeWatcher();                                          // Likewise.

  // The watcher (watcher.cc).
  void RunWatcher();
  void Tick(Lock& lock);
  void QueueDueTasks(Lock& lock);
  void ApplyStuckPolicy(Observation& observation);
  // These require mutex_.
  std::vector<Observation> ObserveThreads(
      TimePoint now, std::optional<Suspension> suspension = {});
  void Detach(const std::shared_ptr<Runner>& runner);
  std::size_t MaxLimbo() const;

  TimePoint Now() const {
    return options_.clock ? options_.clock->Now()
                          : std::chrono::steady_clock::now();
  }

  TaskQueue queue_;  // All but Take and size require mutex_.
  const Options options_;
  std::atomic<TimePoint> last_tick_;
  std::atomic<bool> closing_{false};  // Set under mutex_.

  std::mutex mutex_;
  std::condition_variable work_available_;  // Idle runners wait here.
  std::condition_variable wake_watcher_;    // The watcher waits here.
  std::condition_variable changed_;  // A runner left, or a verdict was told.
  // All below are guarded by mutex_.
  std::size_t size_;
  std::vector<std::shared_ptr<Runner>> slots_;  // Null where vacant.
  std::vector<std::shared_ptr<Runner>> limbo_;
  std::size_t idle_runners_ = 0;
  std::uint64_t replaced_ = 0;
  std::multimap<TimePoint, std::shared_ptr<Task>> delayed_;  // By when due.
  std::vector<std::weak_ptr<Task>> periodic_;
  bool thread_start_failed_ = false;
  bool submitted_since_tick_ = false;
  bool watcher_idle_ = false;
  bool watching_ = true;
  std::thread watcher_;
};

}  // namespace drover::pool::internal
