// The implementation of Pool: the slots' threads, limbo and the watcher thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "client/base/mutex.h"
#include "drover/pool.h"
#include "server/pool/task_queue.h"

namespace drover::pool::internal {

// The state of a pool. Each of the pool's threads holds a reference to it, so a
// hung thread that wakes after the Pool is destroyed still touches live memory.
// The public methods are documented on Pool.
class Core : public std::enable_shared_from_this<Core> {
 public:
  explicit Core(Options options);

  void Start();
  Admission Submit(std::span<const std::shared_ptr<Task>> tasks);
  Admission StartNow(const std::shared_ptr<Task>& task,
                     const std::optional<Resumption>& resumption);
  void KeepIdle(std::size_t slots);
  void Resize(std::size_t slots);
  Snapshot Inspect();
  TimePoint last_tick() const { return last_tick_; }
  bool Shutdown(Duration grace);

 private:
  // Collects tasks to destroy after unlocking, as their destructors are user
  // code.
  using Tasks = std::vector<std::shared_ptr<Task>>;

  // One of the pool's threads, either in a slot or in limbo.
  struct Runner {
    explicit Runner(std::size_t slot_number) : slot(slot_number) {}

    const std::size_t slot;
    // Set, under mutex_, when the thread should take no more tasks.
    std::atomic<bool> exiting{false};
    // Core::mutex_ guards these four, but an annotation cannot name it here.
    std::thread::id thread;
    bool detached = false;
    // Set from when it gets a task until it next has to wait for one.
    bool busy = false;
    // A task from StartNow, until the thread picks it up.
    std::shared_ptr<Task> given;

    // The running task. ObserveThreads, which holds mutex_, borrows it by
    // swapping in null, and puts it back before unlocking. The fields below
    // belong to the borrower meanwhile, and to this thread at all other times.
    std::atomic<Task*> task{nullptr};
    // Points to the thread's own reference to the task.
    const std::shared_ptr<Task>* owner = nullptr;
    TimePoint started;
    Duration ran_before{};  // See Resumption::running_for.
    Duration suspended{};   // How long the process was suspended in this run.
    Duration last_heartbeat{};     // Measured in running time.
    std::uint32_t heartbeats = 0;  // The task's count when last observed.
  };

  struct Observation {
    std::shared_ptr<Runner> runner;
    Activity activity;
    // The task's state word, or 0 if the thread is idle.
    std::uint64_t state = 0;
  };

  // The slots' threads, in core.cc.

  void FillVacantSlots() DROVER_EXCLUDES(mutex_);
  // If the thread cannot be created, returns false and leaves the next tick to
  // try again.
  bool StartThread(const std::shared_ptr<Runner>& runner)
      DROVER_EXCLUDES(mutex_);
  // Returns the number of the slot for a task of StartNow, or nothing if there
  // are too many extra slots.
  std::optional<std::size_t> ChooseSlot(
      const std::optional<Resumption>& resumption) const
      DROVER_REQUIRES(mutex_);
  void RunTasks(Runner& runner);
  // Sleeps until there is a task, and sets `task` to it. If the thread must
  // exit instead, removes it from the pool and returns false.
  bool AwaitTask(Runner& runner, std::shared_ptr<Task>& task);
  // Makes `task`, which must stay in place, the one that the watcher sees.
  void Publish(Runner& runner, const std::shared_ptr<Task>& task,
               const Resumption& resumption = {}) const;
  void Execute(Runner& runner, const std::shared_ptr<Task>& task);
  // Marks the task's current run as ended, so that the watcher can no longer
  // call it stuck. Returns the state word from just before that.
  std::uint64_t EndRun(Task& task);
  void ScheduleNextRun(const std::shared_ptr<Task>& task);
  void Remove(const Runner& runner) DROVER_REQUIRES(mutex_);
  bool HasRoomForPeriodic(std::size_t count, Tasks& removed)
      DROVER_REQUIRES(mutex_);
  // Returns an idle watcher to its normal tick rate.
  void WakeWatcher() DROVER_REQUIRES(mutex_);

  // The watcher thread, in watcher.cc.

  void RunWatcher();
  // Applies the stuck policy to every running task. Unlocks mutex_ meanwhile.
  void Tick() DROVER_REQUIRES(mutex_);
  // Queues the periodic tasks that are due. Unlocks mutex_ for a moment.
  void QueueDueTasks() DROVER_REQUIRES(mutex_);
  // Asks the policy about one task. If the answer has changed, or limbo now has
  // room for a stuck task, acts on that and calls Task::OnChange.
  void ApplyStuckPolicy(Observation& observation) DROVER_EXCLUDES(mutex_);
  // Returns what each thread is doing. If the process has been suspended since
  // `suspended_since`, that time is taken out of the tasks' running times.
  std::vector<Observation> ObserveThreads(
      TimePoint now, std::optional<TimePoint> suspended_since = {})
      DROVER_REQUIRES(mutex_);
  // Moves the thread to limbo, which leaves its slot vacant.
  void Detach(const std::shared_ptr<Runner>& runner) DROVER_REQUIRES(mutex_);
  std::size_t MaxLimbo() const DROVER_REQUIRES(mutex_);

  TimePoint Now() const {
    return options_.clock ? options_.clock->Now()
                          : std::chrono::steady_clock::now();
  }

  // Take and size need no lock. The other methods need mutex_.
  TaskQueue queue_;
  const Options options_;
  std::atomic<TimePoint> last_tick_;
  // These two are written only under mutex_.
  std::atomic<bool> closing_{false};
  std::atomic<std::size_t> kept_idle_{0};

  Mutex mutex_;
  std::condition_variable work_available_;  // Idle runners wait here.
  std::condition_variable wake_watcher_;
  // Notified when a thread exits and when a call to Task::OnChange returns.
  std::condition_variable changed_;
  // The configured number of slots. After a resize or StartNow, slots_ may be
  // longer.
  std::size_t size_ DROVER_GUARDED_BY(mutex_);
  // The thread in each slot, or null if the slot is vacant.
  std::vector<std::shared_ptr<Runner>> slots_ DROVER_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Runner>> limbo_ DROVER_GUARDED_BY(mutex_);
  // Runners that have been given a task, but whose thread could not be created.
  std::vector<std::shared_ptr<Runner>> threadless_ DROVER_GUARDED_BY(mutex_);
  std::size_t idle_runners_ DROVER_GUARDED_BY(mutex_) = 0;
  std::uint64_t replaced_ DROVER_GUARDED_BY(mutex_) = 0;
  // Periodic tasks that are between runs, by the time of their next run.
  std::multimap<TimePoint, std::shared_ptr<Task>> delayed_
      DROVER_GUARDED_BY(mutex_);
  // Every periodic task, to limit their number. Some may have finished.
  std::vector<std::weak_ptr<Task>> periodic_ DROVER_GUARDED_BY(mutex_);
  bool thread_start_failed_ DROVER_GUARDED_BY(mutex_) = false;
  bool submitted_since_tick_ DROVER_GUARDED_BY(mutex_) = false;
  bool watcher_idle_ DROVER_GUARDED_BY(mutex_) = false;
  bool watching_ DROVER_GUARDED_BY(mutex_) = true;
  std::thread watcher_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::pool::internal
