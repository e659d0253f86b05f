// Simulates the outages that containment must cope with, on four slots.

#include "tests/sim/outage.h"

#include <gtest/gtest.h>

#include <string>

namespace drover::sim {
namespace {

#ifdef NDEBUG
constexpr uint64_t kOutageSeeds = 20;
#else
constexpr uint64_t kOutageSeeds = 2;
#endif

class Outage : public testing::TestWithParam<uint64_t> {
 protected:
  // In the batch of 120 jobs, every other one is `unlucky`.
  static OutageScenario HalfOfTheBatch(const World::Job& unlucky) {
    return {.seed = GetParam(), .job = [unlucky](int index) {
              return index % 2 == 0 ? unlucky : World::Job();
            }};
  }

  static void ExpectOthersGoOnAndAllFinish(const OutageOutcome& outcome) {
    EXPECT_FALSE(outcome.degraded);
    EXPECT_TRUE(outcome.other_job_ran);
    EXPECT_EQ(outcome.completed, 120);
  }
};

TEST_P(Outage, HealthyHalfFinishesAndTwelveGetStuckOnADeadMount) {
  const OutageOutcome outcome =
      SimulateOutage(HalfOfTheBatch({.cause = "mount:/scans"}));
  EXPECT_EQ(outcome.completed_meanwhile, 60);
  EXPECT_LE(outcome.stuck, 12);
  ExpectOthersGoOnAndAllFinish(outcome);
}

TEST_P(Outage, DeadMountDoesNotUseUpItsKindsShareOfASmallLimbo) {
  OutageScenario outage = HalfOfTheBatch({.cause = "mount:/scans"});
  outage.max_limbo = 12;
  const OutageOutcome outcome = SimulateOutage(outage);
  EXPECT_EQ(outcome.completed_meanwhile, 60);
  ExpectOthersGoOnAndAllFinish(outcome);
}

TEST_P(Outage, ProbeFindsAHostBackWhoseOldConnectionsNeverReturn) {
  OutageScenario outage = HalfOfTheBatch({.cause = "host:db"});
  outage.hangs_are_final = true;
  // This is long enough for three probes to get stuck.
  outage.length = std::chrono::seconds(50);
  const OutageOutcome outcome = SimulateOutage(outage);
  EXPECT_LE(outcome.stuck, 12);
  EXPECT_GE(outcome.completed, 120 - 12);
}

TEST_P(Outage, LateProbeFindsAHostBackAfterTwelveGotStuckForGood) {
  OutageScenario outage = HalfOfTheBatch({.cause = "host:db"});
  outage.hangs_are_final = true;
  outage.time_to_recover = std::chrono::hours(1);
  const OutageOutcome outcome = SimulateOutage(outage);
  EXPECT_EQ(outcome.stuck, 12);
  EXPECT_EQ(outcome.completed, 120 - 12);
}

TEST_P(Outage, OneCauseDoesNotFillLimboThroughManyKinds) {
  for (const int queues : {15, 30}) {
    OutageScenario outage{.seed = GetParam(), .queues = queues, .job = [](int) {
                            return World::Job{.cause = "host:db",
                                              .names_cause = false};
                          }};
    outage.length = std::chrono::minutes(5);
    ExpectOthersGoOnAndAllFinish(SimulateOutage(outage));
  }
}

TEST_P(Outage, JobsThatDoNotNameTheirCauseAreHeldBackByKind) {
  const OutageOutcome outcome = SimulateOutage(
      {.seed = GetParam(), .job = [](int) {
         return World::Job{.cause = "mount:/scans", .names_cause = false};
       }});
  EXPECT_LE(outcome.stuck, 12);
  ExpectOthersGoOnAndAllFinish(outcome);
}

TEST_P(Outage, HangsMixedWithSuccessesDoNotFillLimbo) {
  OutageScenario outage =
      HalfOfTheBatch({.cause = "mount:/scans", .names_cause = false});
  outage.max_limbo = 24;
  ExpectOthersGoOnAndAllFinish(SimulateOutage(outage));
}

TEST_P(Outage, JobsWithACauseEachDoNotFillLimbo) {
  ExpectOthersGoOnAndAllFinish(SimulateOutage(
      {.seed = GetParam(), .job = [](int index) {
         return World::Job{.cause = "file:/" + std::to_string(index)};
       }}));
}

TEST_P(Outage, JobsThatOnlyLookStuckAreAsQuickAsInAPlainPool) {
  // Each job takes under a minute, so a plain pool would run four a minute.
  const OutageOutcome outcome = SimulateOutage(
      {.seed = GetParam(),
       .job =
           [](int) {
             return World::Job{.quiet_for = std::chrono::seconds(55)};
           },
       .length = std::chrono::minutes(10)});
  EXPECT_GE(outcome.completed_meanwhile, 40);
  EXPECT_FALSE(outcome.degraded);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Outage,
                         testing::Range(uint64_t{1}, kOutageSeeds + 1));

}  // namespace
}  // namespace drover::sim
