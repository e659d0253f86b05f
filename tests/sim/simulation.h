// Simulates a master, its workers, their network and their clients. One seed
// decides everything that happens.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>

#include "tests/sim/world.h"

namespace drover::sim {

struct Scenario {
  uint64_t seed = 0;
  // The number of workers. If it is not set, the seed chooses a small number.
  std::optional<int> workers;
  // Each step is written to this, unless it is null.
  std::ostream* trace = nullptr;
};

// Injects faults for a while, heals them, and waits for every job to finish.
// Throws at the first broken rule.
Coverage Simulate(const Scenario& scenario);

}  // namespace drover::sim
