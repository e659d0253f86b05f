#include "server/worker/slot_shares.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace drover::worker {
namespace {

std::vector<int> SharesOf(int slots, std::vector<Claim> claims) {
  ShareSlots(slots, claims);
  std::vector<int> shares(claims.size());
  std::ranges::transform(claims, shares.begin(), &Claim::share);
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
  EXPECT_EQ(SharesOf(1, {{.backlog = true, .served = 2},
                         {.backlog = true, .served = 1}}),
            std::vector({0, 1}));
}

TEST(Shares, WantedSlotsAreAllGivenOutOnceAndEvenly) {
  std::minstd_rand random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (int round = 0; round < 2000; ++round) {
    const int slots = below(20);
    std::vector<Claim> claims(1 + below(5));
    int free = slots;
    for (Claim& claim : claims) {
      free -= claim.fixed = below(free + 1);
      claim.demand = claim.fixed + below(3);
      claim.backlog = &claim == claims.data() || below(2) == 0;
    }
    ShareSlots(slots, claims);
    int total = 0;
    for (const Claim& claim : claims) {
      total += claim.share;
      ASSERT_GE(claim.share, claim.fixed) << round;
      ASSERT_TRUE(claim.backlog || claim.share <= claim.demand) << round;
      ASSERT_TRUE(claim.share == claim.fixed ||
                  claim.share <= claims[0].share + 1)
          << round;
    }
    ASSERT_EQ(total, slots) << round;
  }
}

}  // namespace
}  // namespace drover::worker
