#include "drover/pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace drover::pool {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

class FakeClock : public Clock {
 public:
  TimePoint Now() const override { return now_; }
  void Advance(Duration by) { now_ = Now() + by; }

 private:
  std::atomic<TimePoint> now_{TimePoint(1h)};
};

// Blocks those who pass until it is opened. Copies are the same gate.
class Gate {
 public:
  void Pass() const {
    std::unique_lock lock(state_->mutex);
    ++state_->arrivals;
    state_->changed.notify_all();
    state_->changed.wait(lock, [this] { return state_->open; });
  }
  void AwaitArrivals(int count) const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->arrivals >= count; });
  }
  void Open() const {
    const std::lock_guard lock(state_->mutex);
    state_->open = true;
    state_->changed.notify_all();
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int arrivals = 0;
    bool open = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// What a listener heard.
class Events {
 public:
  TaskOptions Listening(TaskOptions options = {}) {
    options.listener = {
        .on_start = [this](const Task&) { Add("start"); },
        .on_change =
            [this](Change change, const Activity& activity) {
              if (change == Change::kMoving) return Add("moving");
              if (change == Change::kDetached) return Add("detached");
              Add(activity.detached ? "stuck" : "stuck in slot");
            },
        .on_end =
            [this](const Task&, const Outcome& outcome) {
              Add(outcome.error ? "error" : outcome.late ? "late" : "end");
            }};
    return options;
  }
  std::vector<std::string> AtLeast(std::size_t count) {
    std::unique_lock lock(mutex_);
    added_.wait_for(lock, 60s, [&] { return events_.size() >= count; });
    return events_;
  }

 private:
  void Add(const char* event) {
    const std::lock_guard lock(mutex_);
    events_.emplace_back(event);
    added_.notify_all();
  }
  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<std::string> events_;
};

void AwaitStop(const Context& context) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, context.stop_token(),
                                     [] { return false; });
}

class PoolTest : public ::testing::Test {
 protected:
  Pool& Start() { return pool_.emplace(options_); }

  // Returns once the watcher has looked at the new time.
  void Advance(Duration by) {
    clock_->Advance(by);
    ASSERT_TRUE(
        Eventually([&] { return pool_->last_tick() == clock_->Now(); }));
  }

  // Submits a task and returns once it is blocked at `gate`.
  Future<int> Hang(const Gate& gate, TaskOptions options = {}) {
    auto future = pool_->Submit(
        [gate](Context& context) {
          gate.Pass();
          return static_cast<int>(context.slot());
        },
        std::move(options));
    gate.AwaitArrivals(1);
    return future;
  }

  void TearDown() override { gate_.Open(); }

  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  Options options_{.slots = 1,
                   .stuck_policy = RunningLongerThan(10s),
                   .tick = 1ms,
                   .suspension_after = 1h,
                   .shutdown_grace = 60s,
                   .clock = clock_};
  Gate gate_;
  Events events_;
  std::optional<Pool> pool_;
};

TEST_F(PoolTest, FutureGivesTheValue) {
  auto future = Start().Submit(
      [owned = std::make_unique<int>(7)]() mutable { return std::move(owned); },
      events_.Listening());
  EXPECT_EQ(*future.Get(), 7);
  EXPECT_THAT(events_.AtLeast(2), ElementsAre("start", "end"));
}

TEST_F(PoolTest, ExceptionsOfTasksListenersAndPoliciesAreContained) {
  auto failed = Start().Submit([] { throw std::out_of_range("task"); },
                               events_.Listening());
  EXPECT_THROW(failed.Get(), std::out_of_range);
  EXPECT_THAT(events_.AtLeast(2), ElementsAre("start", "error"));

  TaskOptions throwing;
  throwing.stuck_policy = [](const Activity& activity) {
    return activity.running_for < 5s ? throw 1 : true;
  };
  throwing.listener.on_change = [](auto, const auto&) { throw 2; };
  throwing.listener.on_end = [](const auto&, const auto&) { throw 3; };
  auto hung = Hang(gate_, throwing);
  Advance(1s);
  EXPECT_EQ(pool_->Inspect().limbo, 0);
  Advance(5s);
  EXPECT_EQ(pool_->Inspect().limbo, 1);
  gate_.Open();
  EXPECT_EQ(hung.Get(), 0);
  EXPECT_EQ(pool_->Submit([] { return 1; }).Get(), 1);
}

TEST_F(PoolTest, WaitsForAllAndForAny) {
  options_.slots = 2;
  Start();
  std::vector<Future<int>> futures;
  EXPECT_TRUE(WaitForAll(futures));
  EXPECT_EQ(WaitForAny(futures), std::nullopt);
  futures.push_back(Hang(gate_));
  EXPECT_EQ(WaitForAny(futures, 1ms), std::nullopt);
  futures.push_back(pool_->Submit([] { return 1; }));
  EXPECT_EQ(WaitForAny(futures), 1);
  EXPECT_FALSE(WaitForAll(futures, 1ms));
  gate_.Open();
  EXPECT_TRUE(WaitForAll(futures));
}

class CountedTask : public Task {
 public:
  std::atomic<int> runs{0};

 private:
  void Run(Context&) override { ++runs; }
};

TEST_F(PoolTest, EachTaskIsEitherWithdrawnOrRunExactlyOnce) {
  options_.slots = 4;
  options_.max_queued = 64;  // The ring wraps and is swept all the time.
  Start();
  const auto produce = [&] {
    for (int round = 0; round < 400; ++round) {
      std::vector<std::shared_ptr<Task>> batch(32);
      for (auto& task : batch) task = std::make_shared<CountedTask>();
      ASSERT_TRUE(Eventually(
          [&] { return pool_->TrySubmit(batch) == Admission::kAccepted; }));
      std::vector<bool> withdrawn(batch.size());
      for (std::size_t i = 0; i < batch.size(); i += 2) {
        withdrawn[i] = batch[i]->Withdraw();
      }
      pool_->Inspect();
      for (std::size_t i = 0; i < batch.size(); ++i) {
        Task* task = batch[i].get();
        Task::WaitForAny({&task, 1}, TimePoint::max());
        ASSERT_EQ(static_cast<CountedTask*>(task)->runs, withdrawn[i] ? 0 : 1);
      }
    }
  };
  const std::jthread a(produce), b(produce), c(produce);
}

TEST_F(PoolTest, OneBatchWakesEverySlot) {
  class GatedTask : public Task {
   public:
    explicit GatedTask(Gate gate) : gate_(std::move(gate)) {}

   private:
    void Run(Context&) override { gate_.Pass(); }
    Gate gate_;
  };
  options_.slots = 8;
  Start();
  Advance(1s);
  std::vector<std::shared_ptr<Task>> batch(8);
  for (auto& task : batch) task = std::make_shared<GatedTask>(gate_);
  ASSERT_EQ(pool_->TrySubmit(batch), Admission::kAccepted);
  gate_.AwaitArrivals(8);
  EXPECT_THROW((void)pool_->TrySubmit(batch), std::invalid_argument);
}

TEST_F(PoolTest, FullQueueRefusesAndWithdrawingMakesRoom) {
  options_.max_queued = 2;
  Start();
  Hang(gate_);
  auto first = pool_->Submit([] {});
  const std::vector<std::shared_ptr<Task>> batch = {
      std::make_shared<CountedTask>(), std::make_shared<CountedTask>()};
  EXPECT_EQ(pool_->TrySubmit(batch), Admission::kQueueFull);
  EXPECT_EQ(pool_->Inspect().queued, 1);
  EXPECT_TRUE(first.task().Withdraw());
  EXPECT_THROW(first.Get(), Withdrawn);
  EXPECT_EQ(pool_->TrySubmit(batch), Admission::kAccepted);
  EXPECT_THROW(pool_->Submit([] {}), Refused);
}

TEST_F(PoolTest, BadOptionsAreRefused) {
  EXPECT_THROW(Pool({.max_queued = 0}), std::invalid_argument);
  EXPECT_THROW(Pool({.tick = 0s}), std::invalid_argument);
}

TEST_F(PoolTest, EveryThreadSaysWhatItDoesAndForHowLong) {
  options_.slots = 2;
  Start();
  Hang(gate_, {.name = "read scans"});
  Advance(3s);
  auto threads = pool_->Inspect().threads;
  ASSERT_EQ(threads.size(), 2);
  if (threads[0].task == nullptr) std::swap(threads[0], threads[1]);
  EXPECT_EQ(threads[0].task->Describe(), "read scans");
  EXPECT_EQ(threads[0].running_for, 3s);
  EXPECT_EQ(threads[1].task, nullptr);
}

TEST_F(PoolTest, StuckThreadIsReplacedInItsSlotAndItsResultArrivesLate) {
  Start();
  auto hung = Hang(gate_, events_.Listening());
  auto next = pool_->Submit([](Context& context) { return context.slot(); });
  Advance(10s - 1ns);
  EXPECT_FALSE(next.ready());
  Advance(1ns);
  EXPECT_EQ(next.Get(), 0);
  const Snapshot snapshot = pool_->Inspect();
  EXPECT_EQ(snapshot.limbo, 1);
  EXPECT_EQ(snapshot.replaced, 1);
  EXPECT_FALSE(snapshot.degraded);
  gate_.Open();
  EXPECT_EQ(hung.Get(), 0);
  EXPECT_THAT(events_.AtLeast(3), ElementsAre("start", "stuck", "late"));
  EXPECT_TRUE(Eventually([&] { return pool_->Inspect().threads.size() == 1; }));
}

TEST_F(PoolTest, PastTheLimboCapATaskKeepsItsSlotUntilThereIsRoom) {
  options_.max_limbo = 1;
  Start();
  const Gate first;
  Hang(first);
  Advance(10s);
  Hang(gate_, events_.Listening());
  auto next = pool_->Submit([] {});
  Advance(10s);
  EXPECT_THAT(events_.AtLeast(2), ElementsAre("start", "stuck in slot"));
  EXPECT_TRUE(pool_->Inspect().degraded);
  EXPECT_FALSE(next.ready());
  first.Open();
  next.Get();
  EXPECT_EQ(events_.AtLeast(3).back(), "detached");
  EXPECT_FALSE(pool_->Inspect().degraded);
}

TEST_F(PoolTest, TaskThatMovesAgainStaysDetachedAndCanBeStuckAgain) {
  const Gate first;
  Start().Submit(
      [first, second = gate_](Context& context) {
        first.Pass();
        context.Heartbeat();
        second.Pass();
      },
      events_.Listening({.stuck_policy = SilentLongerThan(1s)}));
  first.AwaitArrivals(1);
  Advance(1s);
  first.Open();
  EXPECT_THAT(events_.AtLeast(3), ElementsAre("start", "stuck", "moving"));
  EXPECT_EQ(pool_->Inspect().limbo, 1);
  Advance(1s);
  EXPECT_EQ(events_.AtLeast(4).back(), "stuck");
  EXPECT_EQ(pool_->Inspect().replaced, 1);
}

TEST_F(PoolTest, LateVerdictDoesNotHitTheNextTask) {
  // The policy is held up until the thread has gone on to another task.
  const Gate judging;
  const Gate first;
  Start();
  Hang(first, events_.Listening({.stuck_policy = [judging](const Activity&) {
    judging.Pass();
    return true;
  }}));
  judging.AwaitArrivals(1);
  first.Open();
  Hang(gate_);
  judging.Open();
  Advance(1s);
  EXPECT_THAT(events_.AtLeast(2), ElementsAre("start", "end"));
  EXPECT_EQ(pool_->Inspect().replaced, 0);
}

TEST_F(PoolTest, FinishingRacesWithTheVerdict) {
  // Each task ends at the moment when the policy calls it stuck.
  class RacingTask : public Task {
   public:
    explicit RacingTask(int delay) : delay_(delay) {}
    std::atomic<int> verdicts{0};
    std::atomic<int> verdicts_at_end{-1};
    std::atomic<bool> late{false};

   private:
    void Run(Context&) override {
      while (!judged_) std::this_thread::sleep_for(20us);
    }
    std::optional<bool> IsStuck(const Activity&) override {
      judged_ = true;
      if (delay_ > 0) std::this_thread::sleep_for(delay_ * 5us);
      return true;
    }
    void OnChange(Change, const Activity&) override { ++verdicts; }
    void OnEnd(const Outcome& outcome) override {
      late = outcome.late;
      verdicts_at_end = verdicts.load();
    }
    const int delay_;
    std::atomic<bool> judged_{false};
  };
  options_.slots = 4;
  options_.max_limbo = 1000;
  Start();
  std::vector<std::shared_ptr<RacingTask>> tasks;
  for (int i = 0; i < 600; ++i) {
    tasks.push_back(std::make_shared<RacingTask>(i % 5));
    ASSERT_EQ(pool_->TrySubmit(tasks.back()), Admission::kAccepted);
  }
  for (const auto& task : tasks) {
    ASSERT_TRUE(Eventually([&] { return task->verdicts_at_end >= 0; }));
  }
  Advance(1s);
  std::uint64_t late = 0;
  for (const auto& task : tasks) {
    EXPECT_EQ(task->verdicts, task->late ? 1 : 0);
    EXPECT_EQ(task->verdicts, task->verdicts_at_end);
    late += task->late ? 1 : 0;
  }
  EXPECT_EQ(pool_->Inspect().replaced, late);
  EXPECT_TRUE(Eventually([&] { return pool_->Inspect().threads.size() == 4; }));
}

TEST_F(PoolTest, SuspensionDoesNotCountTowardsStuck) {
  options_.suspension_after = 20s;
  Start();
  Hang(gate_);
  Advance(4s);
  Advance(1h);
  EXPECT_EQ(pool_->Inspect().threads[0].running_for, 4s + options_.tick);
  EXPECT_EQ(pool_->Inspect().limbo, 0);
  Advance(6s);
  EXPECT_EQ(pool_->Inspect().limbo, 1);
}

TEST_F(PoolTest, FailureToCreateAThreadIsSurvived) {
  const auto failing = std::make_shared<std::atomic<bool>>(false);
  options_.start_thread = [failing](std::function<void()> work) {
    if (*failing) throw std::system_error(EAGAIN, std::generic_category());
    std::thread(std::move(work)).detach();
  };
  Start();
  Hang(gate_);
  *failing = true;
  Advance(10s);
  auto next = pool_->Submit([] { return 1; });
  EXPECT_TRUE(pool_->Inspect().degraded);
  *failing = false;
  EXPECT_EQ(next.Get(), 1);
  EXPECT_TRUE(Eventually([&] { return !pool_->Inspect().degraded; }));
}

TEST_F(PoolTest, PeriodicTaskIsPutBackOnlyAfterItEnds) {
  options_.slots = 2;
  const auto runs = std::make_shared<std::atomic<int>>(0);
  auto periodic = Start().Submit(
      [runs, gate = gate_] {
        if (++*runs == 1) gate.Pass();
        throw std::runtime_error("a failed run is followed by the next");
      },
      {.repeat_after = 5s});
  gate_.AwaitArrivals(1);
  Advance(1min);
  EXPECT_EQ(*runs, 1);
  gate_.Open();
  ASSERT_TRUE(Eventually([&] { return pool_->Inspect().limbo == 0; }));
  Advance(4s);
  EXPECT_EQ(*runs, 1);
  Advance(1s);
  EXPECT_TRUE(Eventually([&] { return *runs == 2; }));
  periodic.task().Cancel();
  periodic.Wait();
  Advance(1min);
  EXPECT_EQ(*runs, 2);
}

TEST_F(PoolTest, PeriodicTasksAreBounded) {
  options_.max_queued = 1;
  auto first =
      Start().Submit([gate = gate_] { gate.Pass(); }, {.repeat_after = 5s});
  gate_.AwaitArrivals(1);
  EXPECT_THROW(pool_->Submit([] {}, {.repeat_after = 5s}), Refused);
  first.task().Cancel();
  gate_.Open();
  first.Get();
  EXPECT_NO_THROW(pool_->Submit([] {}, {.repeat_after = 5s}));
}

TEST_F(PoolTest, ResizesWhileRunning) {
  options_.slots = 0;
  Start();
  std::vector<Future<void>> futures;
  futures.reserve(4);
  for (int i = 0; i < 4; ++i) {
    futures.push_back(pool_->Submit([gate = gate_] { gate.Pass(); }));
  }
  pool_->Resize(3);
  gate_.AwaitArrivals(3);
  pool_->Resize(1);
  pool_->Resize(2);
  EXPECT_EQ(pool_->Inspect().threads.size(), 3);
  EXPECT_EQ(pool_->Inspect().queued, 1);
  gate_.Open();
  EXPECT_TRUE(WaitForAll(futures));
  EXPECT_TRUE(Eventually([&] { return pool_->Inspect().threads.size() == 2; }));
}

TEST_F(PoolTest, ShutdownStopsRunningTasksAndWithdrawsQueuedOnes) {
  auto running = Start().Submit([gate = gate_](Context& context) {
    gate.Pass();
    AwaitStop(context);
  });
  gate_.AwaitArrivals(1);
  gate_.Open();
  auto queued = pool_->Submit([] {});
  EXPECT_TRUE(pool_->Shutdown(kForever));
  EXPECT_NO_THROW(running.Get());
  EXPECT_THROW(queued.Get(), Withdrawn);
  EXPECT_THROW(pool_->Submit([] {}), Refused);
}

TEST_F(PoolTest, ShutdownNeverWaitsForLimbo) {
  Start();
  Hang(gate_);
  Advance(10s);
  EXPECT_FALSE(pool_->Shutdown(kForever));
}

TEST_F(PoolTest, HungThreadOutlivesItsPoolWithoutCallingListeners) {
  options_.shutdown_grace = 1ms;
  auto hung = Start().Submit(
      [gate = gate_](Context& context) {
        const std::stop_callback hangs_too(context.stop_token(),
                                           [gate] { gate.Pass(); });
        gate.Pass();
        context.Heartbeat();
        return context.stop_token().stop_requested();
      },
      events_.Listening());
  gate_.AwaitArrivals(1);
  pool_.reset();
  gate_.AwaitArrivals(2);
  gate_.Open();
  EXPECT_TRUE(hung.Get());
  // The thread's reference to the pool's state, and so to the clock, goes last.
  EXPECT_TRUE(Eventually([&] { return clock_.use_count() == 2; }));
  EXPECT_THAT(events_.AtLeast(1), ElementsAre("start"));
}

}  // namespace
}  // namespace drover::pool
