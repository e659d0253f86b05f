// DROVER_SIM_SEED=N     replays that seed alone, and prints every step.
// DROVER_SIM_COUNT=N    runs that many seeds, from DROVER_SIM_SEED or from 1.

#include "tests/sim/simulation.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <optional>
#include <string>

namespace drover::sim {
namespace {

constexpr uint64_t kDefaultCount = 24;

std::optional<uint64_t> Setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional(std::stoull(value));
}

TEST(Simulation, RulesHoldThroughFaultsAndEveryJobFinishes) {
  const std::optional<uint64_t> first = Setting("DROVER_SIM_SEED");
  const uint64_t count =
      Setting("DROVER_SIM_COUNT").value_or(first ? 1 : kDefaultCount);
  Sightings seen;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t seed = first.value_or(1) + i;
    // Printed first, so that it is there after a crash too.
    std::cout << "seed " << seed << '\n' << std::flush;
    try {
      for (const auto& [what, times] :
           Simulate(seed, count == 1 ? &std::cout : nullptr)) {
        seen[what] += times;
      }
    } catch (const std::exception& broken) {
      FAIL() << broken.what() << "\nReplay with DROVER_SIM_SEED=" << seed;
    }
  }
  for (const auto& [what, times] : seen)
    std::cout << what << ": " << times << '\n';
  if (first || count < kDefaultCount) return;
  for (const char* what : {"STARTED to ACCEPTED",
                           "STUCK to STARTED",
                           "STUCK to COMPLETED",
                           "STUCK to ACCEPTED",
                           "STUCK to CANCELLED",
                           "FAILED to ACCEPTED",
                           "KILLED_STUCK",
                           "WORKER_LOST",
                           "drained attempt",
                           "superseded attempt",
                           "interrupted too often",
                           "repeat",
                           "sent ahead",
                           "quarantine",
                           "quarantine on a worker",
                           "probe job",
                           "probe task",
                           "third probe",
                           "dependencies met",
                           "DEPENDENCY_FAILED",
                           "revived dependant",
                           "duplicate",
                           "recalled for a pause",
                           "removed",
                           "spared"}) {
    EXPECT_GT(seen[what], 0) << "no run came to this: " << what;
  }
}

TEST(Simulation, SeedDecidesEverything) {
  EXPECT_EQ(Simulate(7, nullptr), Simulate(7, nullptr));
}

}  // namespace
}  // namespace drover::sim
