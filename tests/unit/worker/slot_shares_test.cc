#include "server/worker/slot_shares.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace drover::worker {
namespace {

std::vector<int> SharesOf(int slots, std::vector<SlotDemand> demands) {
  ShareSlots(slots, demands);
  std::vector<int> shares(demands.size());
  std::ranges::transform(demands, shares.begin(), &SlotDemand::share);
  return shares;
}

TEST(Shares, SlotsThatNobodyWantsAreOfferedToAll) {
  EXPECT_EQ(SharesOf(4, {{.fixed = 1, .demand = 1}, {}}), std::vector({4, 3}));
}

TEST(Shares, FreeSlotGoesToTheMasterWithTheFewest) {
  EXPECT_EQ(SharesOf(4, {{.fixed = 3, .demand = 3, .backlog = true},
                         {.backlog = true}}),
            std::vector({3, 1}));
}

TEST(Shares, EqualsTakeTurns) {
  EXPECT_EQ(SharesOf(1, {{.backlog = true, .last_served = 2},
                         {.backlog = true, .last_served = 1}}),
            std::vector({0, 1}));
}

// Returns the masters of a worker of that capacity, with what each is given.
std::vector<SlotDemand> Share(const Size& capacity,
                              std::vector<SlotDemand> demands) {
  KeepRoom(capacity, demands);
  ShareSlots(SlotsFor(capacity.millicpus), demands);
  return demands;
}

// A master that runs `count` one-slot jobs, and has more of them.
SlotDemand WithSmallJobs(int count, uint64_t last_served = 9) {
  return {
      .fixed = count,
      .demand = count,
      .backlog = true,
      .last_served = last_served,
      .usage = {.threads = count, .busy_millicpus = count * kMillicpusPerSlot}};
}

SlotDemand Wanting(const Size& size, uint64_t since = 5) {
  return {.backlog = true, .wanted = size, .wanted_since = since};
}

constexpr Size kFourCpus{.millicpus = 4000};

TEST(Shares, FreeSlotsAreKeptForALargeJob) {
  for (int running = 0; running <= 4; ++running) {
    const auto given =
        Share(kFourCpus, {WithSmallJobs(running), Wanting(kFourCpus)});
    EXPECT_EQ(given[0].share, running);
    EXPECT_EQ(given[1].share, 4 - running);
  }
}

TEST(Shares, LargeJobsTakeTurnsWithSmallOnesAndWithEachOther) {
  EXPECT_EQ(Share(kFourCpus,
                  {WithSmallJobs(0, /*last_served=*/4), Wanting(kFourCpus)})[0]
                .share,
            2);
  EXPECT_EQ(
      Share(kFourCpus, {Wanting(kFourCpus, 6), Wanting(kFourCpus, 5)})[1].share,
      4);
}

TEST(Shares, PartlyUsedSlotIsNotRefilledWhileItIsDueToAnother) {
  SlotDemand fractions = WithSmallJobs(4);
  fractions.usage = {.busy_millicpus = 3900};
  EXPECT_EQ(Share(kFourCpus, {fractions, {}})[0].usable, 4);
  for (const SlotDemand& other : {WithSmallJobs(0), Wanting(kFourCpus)}) {
    const auto given = Share(kFourCpus, {fractions, other});
    EXPECT_EQ(given[0].usable, 3);
    EXPECT_EQ(given[1].usable, 0);
  }
}

TEST(Shares, GpusAreKeptBeforeSlotsAndNotBehindAStuckJob) {
  const Size all{.millicpus = 4000, .gpus = 2};
  SlotDemand small = WithSmallJobs(1);
  small.usage.allotted.gpus = 1;
  auto given = Share(all, {small, Wanting(all)});
  EXPECT_EQ(given[0].kept_for_another.gpus, 1);
  EXPECT_EQ(given[0].share, 2);
  small.usage.allotted_in_limbo.gpus = 1;
  given = Share(all, {small, Wanting(all)});
  EXPECT_EQ(given[0].kept_for_another.gpus, 0);
}

TEST(Shares, WantedSlotsAreAllGivenOutOnceAndEvenly) {
  std::minstd_rand random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (int round = 0; round < 2000; ++round) {
    const int slots = below(20);
    std::vector<SlotDemand> demands(1 + below(5));
    int free = slots;
    for (SlotDemand& wanted : demands) {
      free -= wanted.fixed = below(free + 1);
      wanted.demand = wanted.fixed + below(3);
      wanted.backlog = &wanted == demands.data() || below(2) == 0;
    }
    ShareSlots(slots, demands);
    int total = 0;
    for (const SlotDemand& wanted : demands) {
      total += wanted.share;
      ASSERT_GE(wanted.share, wanted.fixed) << round;
      ASSERT_TRUE(wanted.backlog || wanted.share <= wanted.demand) << round;
      ASSERT_TRUE(wanted.share == wanted.fixed ||
                  wanted.share <= demands[0].share + 1)
          << round;
    }
    ASSERT_EQ(total, slots) << round;
  }
}

}  // namespace
}  // namespace drover::worker
