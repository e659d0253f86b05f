// Tests of StuckRule and Lookahead, with simulated time.

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "server/worker/lookahead.h"
#include "server/worker/stuck_rule.h"

namespace drover::worker {
namespace {

using namespace std::chrono_literals;
using pool::Duration;

constexpr Duration kTick = 20ms;

struct Detection {
  Duration at{};
  int samples = 0;
};

// Ticks through an attempt that computes silently until `hangs_at`. Samples are
// answered by the next tick.
Detection Detect(Duration stall_after, Duration hangs_at) {
  StuckRule rule({.stall_after = stall_after});
  Detection detection;
  std::optional<process::Reading> answer;
  Duration sampled_at = -1ns;
  for (Duration& now = detection.at;; now += kTick) {
    const auto decision = rule.Evaluate({.running_for = now,
                                         .silent_for = now,
                                         .reading = std::exchange(answer, {})});
    if (decision.stuck_state.stuck()) return detection;
    if (!decision.take_sample) continue;
    answer = {.made_progress = std::exchange(sampled_at, now) < hangs_at};
    ++detection.samples;
  }
}

TEST(StuckRuleTest, StallIsFoundNeverEarlyAndWithin100MsOrFivePercent) {
  std::mt19937 random(1);
  for (int i = 0; i < 300; ++i) {
    const Duration threshold = 1ms * (1 + random() % (10U << (i % 14)));
    const Duration hangs_at = 1ms * (random() % 20'000);
    const Duration late = Detect(threshold, hangs_at).at - hangs_at - threshold;
    EXPECT_GE(late, 0ms) << threshold / 1ms;
    EXPECT_LE(late, std::max<Duration>(100ms, threshold / 20))
        << threshold / 1ms;
  }
}

TEST(StuckRuleTest, SamplingRateFollowsTheThreshold) {
  EXPECT_LE(Detect(5min, 0s).samples, 23);
}

TEST(StuckRuleTest, AttemptThatPrintsIsNeverSampled) {
  StuckRule rule({.stall_after = 1s});
  for (Duration now{}; now < 5s; now += kTick) {
    const auto decision = rule.Evaluate({.running_for = now});
    ASSERT_FALSE(decision.take_sample || decision.stuck_state.stuck());
  }
}

TEST(StuckRuleTest, HungSampleDoesNotHideAStall) {
  StuckRule rule({.stall_after = 1s});
  const auto at = [&](Duration now) {
    return rule.Evaluate({.running_for = now, .silent_for = now});
  };
  EXPECT_TRUE(at(100ms).take_sample);
  EXPECT_FALSE(at(1100ms).stuck_state.stuck());
  EXPECT_EQ(at(3s).stuck_state.cause, v1::Diagnosis::STALLED);
}

// Returns the whole seconds after which a silent attempt stalls, with a window
// of 10 s. `reasons` gives the reading at each time.
int64_t SecondsToStall(
    const std::function<process::Reading(Duration)>& reasons) {
  StuckRule rule({.stall_after = 10s});
  std::optional<process::Reading> answer;
  for (Duration now{};; now += kTick) {
    const auto decision = rule.Evaluate({.running_for = now,
                                         .silent_for = now,
                                         .reading = std::exchange(answer, {})});
    if (decision.stuck_state.stuck()) return now / 1s;
    if (decision.take_sample)
      answer = decision.look_for_reasons ? reasons(now) : process::Reading();
  }
}

TEST(StuckRuleTest, LongSleepExtendsTheWindowIfItEndsWithinTwelve) {
  const auto sleeps_of = [](Duration length) {
    return SecondsToStall([=](Duration now) {
      return process::Reading{
          .sleep = process::Sleep{length, length - now % length}};
    });
  };
  EXPECT_EQ(sleeps_of(1s), 10);
  EXPECT_EQ(sleeps_of(6s), 16);
  EXPECT_EQ(sleeps_of(30s), 120);
  EXPECT_EQ(sleeps_of(119s), 120);
  EXPECT_EQ(sleeps_of(1h), 10);
}

TEST(StuckRuleTest, AwaitedWorkExtendsTheWindowToTwelveAtMost) {
  const auto works_for = [](Duration time) {
    return SecondsToStall([=](Duration now) {
      return process::Reading{.awaited_work = now < time};
    });
  };
  EXPECT_EQ(works_for(0s), 10);
  EXPECT_EQ(works_for(25'600ms), 35);
  EXPECT_EQ(works_for(1h), 120);
}

TEST(StuckRuleTest, OnlyTheGraceAppliesToAStopAndBackPressureExtendsIt) {
  StuckRule rule({.stuck_after = 2s, .stall_after = 2s, .stop_within = 5s});
  const auto at = [&](Duration now, bool blocked) {
    return rule
        .Evaluate({.running_for = now,
                   .silent_for = now,
                   .blocker = blocked ? Blocker::kServer : Blocker::kNone,
                   .stopping = true})
        .stuck_state;
  };
  EXPECT_FALSE(at(1s, false).stuck());
  EXPECT_FALSE(at(9s, true).stuck());
  EXPECT_FALSE(at(13s, false).stuck());
  EXPECT_EQ(at(15s, false).cause, v1::Diagnosis::UNSTOPPABLE);
}

int AheadAfter(int jobs, Duration run_time, int slots) {
  Lookahead lookahead;
  for (int i = 0; i < jobs; ++i) lookahead.RecordEnd(run_time);
  lookahead.Update({}, slots, 0);
  return lookahead.ahead();
}

TEST(LookaheadTest, AsksForAbout50MsOfWorkASlot) {
  EXPECT_EQ(AheadAfter(0, 0s, 4), 0);
  EXPECT_EQ(AheadAfter(1, 1us, 4), 4);
  EXPECT_EQ(AheadAfter(10'000, 1us, 4), Lookahead::kMaxAhead);
  EXPECT_EQ(AheadAfter(10'000, 1ms, 4), 128);
  EXPECT_EQ(AheadAfter(10'000, 20ms, 4), 8);
  EXPECT_EQ(AheadAfter(10'000, 51ms, 4), 0);
}

TEST(LookaheadTest, ReturnsWorkUnlessItIsMovingQuickly) {
  const auto returns = [](int ends, Duration run_time) {
    Lookahead lookahead;
    const pool::TimePoint start(1h);
    EXPECT_FALSE(lookahead.Update(start, 1, 1000));
    for (int i = 0; i < ends; ++i) lookahead.RecordEnd(run_time);
    EXPECT_FALSE(lookahead.Update(start + 99ms, 1, 1000 - ends));
    return lookahead.Update(start + 100ms, 1, 1000 - ends) &&
           lookahead.ahead() == 0;
  };
  EXPECT_TRUE(returns(0, 0s));
  EXPECT_TRUE(returns(9, 10ms));
  EXPECT_FALSE(returns(9, 1us));
}

}  // namespace
}  // namespace drover::worker
