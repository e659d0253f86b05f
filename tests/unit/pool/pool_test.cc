// Tests of submitting, waiting, repeating, resizing and shutting down.

#include <pthread.h>

#include <array>

#include "tests/unit/pool/pool_fixture.h"

namespace drover::pool {
namespace {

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
  options_.max_queued = 64;  // Small, so that the queue often fills and wraps.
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

TEST_F(PoolTest, PeriodMustBePositive) {
  EXPECT_THROW(Start().Submit([] {}, {.repeat_after = 0s}),
               std::invalid_argument);
  EXPECT_THROW(pool_->Submit([] {}, {.repeat_after = -1s}),
               std::invalid_argument);
}

TEST(Pool, ThreadsAreNamedAfterThePool) {
  const auto thread_name = [] {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string(name.data());
  };
  std::atomic<bool> policy_called = false;
  Pool pool({.stuck_policy =
                 [&](const Activity&) {
                   EXPECT_EQ(thread_name(), "thumbnail-watch");
                   policy_called = true;
                   return false;
                 },
             .name = "thumbnailers"});
  EXPECT_EQ(pool.Submit([&] {
                  EXPECT_TRUE(Eventually([&] { return policy_called.load(); }));
                  return thread_name();
                })
                .Get(),
            "thumbnail-0");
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
  // The thread holds the last reference to the pool's state, and so to the
  // clock.
  EXPECT_TRUE(Eventually([&] { return clock_.use_count() == 2; }));
  EXPECT_THAT(events_.AtLeast(1), ElementsAre("start"));
}

}  // namespace
}  // namespace drover::pool
