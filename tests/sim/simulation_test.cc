// DROVER_SIM_SEED=N     replays that seed alone, and prints every step.
// DROVER_SIM_COUNT=N    runs that many seeds, from DROVER_SIM_SEED or from 1.
// DROVER_SIM_WORKERS=N  gives each seed that many workers, and work for them.

#include "tests/sim/simulation.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <optional>
#include <string>

namespace drover::sim {
namespace {

#ifdef NDEBUG
constexpr uint64_t kDefaultCount = 600;
#else
// Unoptimised and under the sanitizers, a seed takes some 50 times as long.
constexpr uint64_t kDefaultCount = 40;
#endif
constexpr int kMostFailures = 20;
// With this many seeds, every situation that the test lists must come up.
constexpr uint64_t kEnoughToSeeAll = 600;

std::optional<uint64_t> Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional(std::stoull(value));
}

TEST(Simulation, RulesHoldThroughFaultsAndEveryJobFinishes) {
  const std::optional<uint64_t> first = Setting("DROVER_SIM_SEED");
  const std::optional<int> workers = Setting("DROVER_SIM_WORKERS");
  const std::optional<uint64_t> asked = Setting("DROVER_SIM_COUNT");
  const uint64_t count = asked.value_or(first || workers ? 1 : kDefaultCount);
  std::ostream* const trace = first && !asked ? &std::cout : nullptr;
  Coverage seen;
  int failures = 0;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t seed = first.value_or(1) + i;
    // Printed first, so that it is there after a crash too.
    std::cout << "seed " << seed << '\n' << std::flush;
    try {
      for (const auto& [what, times] : Simulate({seed, workers, trace})) {
        seen[what] += times;
      }
    } catch (const std::exception& broken) {
      ADD_FAILURE() << broken.what() << "\nReplay with DROVER_SIM_SEED=" << seed
                    << (workers ? " and the same DROVER_SIM_WORKERS" : "");
      ASSERT_LT(++failures, kMostFailures);
    }
  }
  for (const auto& [what, times] : seen)
    std::cout << what << ": " << times << '\n';
  if (first || workers || count < kEnoughToSeeAll) return;
  for (const char* what : {"STARTED to ACCEPTED",
                           "STUCK to STARTED",
                           "STUCK to COMPLETED",
                           "STUCK to ACCEPTED",
                           "STUCK to CANCELLED",
                           "FAILED to ACCEPTED",
                           "KILLED_STUCK",
                           "WORKER_LOST",
                           "drained attempt",
                           "attempt taken over",
                           "attempt stopped for a restart",
                           "superseded attempt",
                           "interrupted too often",
                           "repeat",
                           "sent ahead",
                           "sized job",
                           "shared slot",
                           "borrowed CPUs",
                           "lender that goes on",
                           "recalled for a lender",
                           "passed a job that lacks memory or GPUs",
                           "quarantine",
                           "quarantine on a worker",
                           "probe job",
                           "probe task",
                           "third probe",
                           "probe of a kind",
                           "probe of a suspect",
                           "let through as by a plain pool",
                           "returned for a suspect",
                           "waiting for an automatic resource",
                           "new stuck limit",
                           "dependencies met",
                           "DEPENDENCY_FAILED",
                           "revived dependant",
                           "duplicate",
                           "recalled for a pause",
                           "recalled for a suspended client",
                           "suspended attempt",
                           "input spent",
                           "waiting for SUSPENDED_CLIENT",
                           "removed",
                           "spared",
                           "TIMED_OUT",
                           "on_stuck_task",
                           "progress",
                           "crash",
                           "failed commit",
                           "step lost",
                           "expelled attempt",
                           "hello of the expelled",
                           "overtaken hello",
                           "second channel",
                           "lost on the way",
                           "mislaid",
                           "report that must be ignored",
                           "ticket skipped",
                           "OVERDUE by the master's clock",
                           "STALLED by the master's clock",
                           "UNSTOPPABLE by the master's clock",
                           "timed out by the master's clock",
                           "backlog at a shared worker",
                           "recalled from a slow worker",
                           "least-loaded",
                           "round-robin",
                           "single",
                           "refused at the limit",
                           "refused for variety",
                           "refused for a dependency",
                           "waiting for ENCRYPTION_KEY",
                           "waiting for DEPENDENCY",
                           "waiting for EARLIER_ATTEMPT",
                           "waiting for TIME",
                           "waiting for PAUSED_QUEUE",
                           "waiting for WORKER",
                           "waiting for RESOURCE",
                           "waiting for QUEUE_LIMIT",
                           "waiting for CLIENT_LIMIT",
                           "waiting for MEMORY",
                           "waiting for GPU",
                           "waiting for LARGER_JOB",
                           "waiting for SLOT"}) {
    EXPECT_GT(seen[what], 0) << "no run came to this: " << what;
  }
}

TEST(Simulation, SeedDecidesEverything) {
  EXPECT_EQ(Simulate({.seed = 7}), Simulate({.seed = 7}));
}

}  // namespace
}  // namespace drover::sim
