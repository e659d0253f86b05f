// Tests of tasks that start without the queue, and of slots that are kept idle.

#include <system_error>

#include "tests/unit/pool/pool_fixture.h"

namespace drover::pool {
namespace {

class StartNowTest : public PoolTest {
 protected:
  // Starts a task that waits at `gate`, and then returns its slot's number.
  Future<int> StartNow(const Gate& gate,
                       const std::optional<Resumption>& resumption = {}) {
    auto function = [gate](Context& context) {
      gate.Pass();
      return static_cast<int>(context.slot());
    };
    auto task = std::make_shared<internal::FunctionTask<decltype(function)>>(
        std::move(function), TaskOptions());
    EXPECT_EQ(pool_->StartNow(task, resumption), Admission::kAccepted);
    EXPECT_FALSE(task->Withdraw());
    return Future<int>(std::move(task));
  }
};

TEST_F(StartNowTest, TasksGetExtraSlotsThatGoWhenTheyEnd) {
  Start();
  Hang(gate_);
  const Gate extra;
  auto first = StartNow(extra);
  auto second = StartNow(extra);
  auto queued = pool_->Submit([] {});
  extra.AwaitArrivals(2);
  extra.Open();
  EXPECT_EQ(first.Get(), 1);
  EXPECT_EQ(second.Get(), 2);
  EXPECT_TRUE(Eventually([&] { return pool_->Inspect().threads.size() == 1; }));
  EXPECT_FALSE(queued.ready());
}

TEST_F(StartNowTest, TaskInAnExtraSlotGoesToLimboAndIsNotReplaced) {
  Start();
  StartNow(gate_);
  Advance(10s);
  EXPECT_EQ(pool_->Inspect().limbo, 1);
  EXPECT_EQ(pool_->Inspect().threads.size(), 2);
}

TEST_F(StartNowTest, ResumedTaskOccupiesItsSlotAndKeepsItsTimes) {
  Start();
  auto resumed =
      StartNow(gate_, Resumption{.running_for = 7s, .silent_for = 2s});
  auto queued = pool_->Submit([](Context& context) { return context.slot(); });
  Advance(1s);
  const Snapshot snapshot = pool_->Inspect();
  ASSERT_EQ(snapshot.threads.size(), 1);
  EXPECT_EQ(snapshot.threads[0].running_for, 8s);
  EXPECT_EQ(snapshot.threads[0].silent_for, 3s);
  EXPECT_FALSE(queued.ready());
  gate_.Open();
  EXPECT_EQ(resumed.Get(), 0);
  EXPECT_EQ(queued.Get(), 0);
}

TEST_F(StartNowTest, ResumedTasksMayBeInLimboOrWantTheSameSlot) {
  Start();
  auto in_limbo = StartNow(gate_, Resumption{.detached = true});
  auto in_slot = StartNow(gate_, Resumption{});
  auto displaced = StartNow(gate_, Resumption{});
  auto beyond = StartNow(gate_, Resumption{.slot = 9});
  EXPECT_EQ(pool_->Inspect().limbo, 1);
  gate_.Open();
  EXPECT_THAT((std::vector{in_limbo.Get(), in_slot.Get(), displaced.Get(),
                           beyond.Get()}),
              ElementsAre(0, 0, 1, 9));
}

TEST_F(StartNowTest, TaskWaitsForAThreadThatCannotBeCreatedYet) {
  const auto refuse = std::make_shared<std::atomic<bool>>(false);
  options_.start_thread = [refuse](std::function<void()> work) {
    if (*refuse) throw std::system_error(EAGAIN, std::generic_category());
    std::thread(std::move(work)).detach();
  };
  Start();
  gate_.Open();
  *refuse = true;
  auto task = StartNow(gate_);
  EXPECT_TRUE(Eventually([&] { return pool_->Inspect().degraded; }));
  *refuse = false;
  EXPECT_EQ(task.Get(), 1);
}

TEST_F(StartNowTest, QueuedTasksLeaveAloneTheSlotsThatAreKeptIdle) {
  options_.slots = 3;
  Start().KeepIdle(2);
  Hang(gate_);
  auto queued = pool_->Submit([] {});
  Advance(1s);
  EXPECT_EQ(pool_->Inspect().queued, 1);
  pool_->KeepIdle(1);
  queued.Get();
}

}  // namespace
}  // namespace drover::pool
