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
