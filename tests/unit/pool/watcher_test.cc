// Tests of what the pool does about tasks that hang.

#include <system_error>

#include "tests/unit/pool/pool_fixture.h"

namespace drover::pool {
namespace {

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
  const Gate in_policy;
  const Gate first;
  Start();
  Hang(first, events_.Listening({.stuck_policy = [in_policy](const Activity&) {
    in_policy.Pass();
    return true;
  }}));
  in_policy.AwaitArrivals(1);
  first.Open();
  Hang(gate_);
  in_policy.Open();
  Advance(1s);
  EXPECT_THAT(events_.AtLeast(2), ElementsAre("start", "end"));
  EXPECT_EQ(pool_->Inspect().replaced, 0);
}

TEST_F(PoolTest, FinishingRacesWithTheVerdict) {
  // Each task ends at the moment when the policy calls it stuck.
  class RacingTask : public Task {
   public:
    explicit RacingTask(int delay) : delay_(delay) {}
    std::atomic<int> changes{0};
    std::atomic<int> changes_at_end{-1};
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
    void OnChange(Change, const Activity&) override { ++changes; }
    void OnEnd(const Outcome& outcome) override {
      late = outcome.late;
      changes_at_end = changes.load();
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
    ASSERT_TRUE(Eventually([&] { return task->changes_at_end >= 0; }));
  }
  Advance(1s);
  std::uint64_t late = 0;
  for (const auto& task : tasks) {
    EXPECT_EQ(task->changes, task->late ? 1 : 0);
    EXPECT_EQ(task->changes, task->changes_at_end);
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

}  // namespace
}  // namespace drover::pool
