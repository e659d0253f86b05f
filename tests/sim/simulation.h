// A master, its workers, their network and their clients, all driven by one
// seed.
#pragma once

#include <cstdint>
#include <ostream>

#include "tests/sim/world.h"

namespace drover::sim {

// Injects faults for a while, heals them, and waits for every job to finish.
// Throws at the first broken rule. Writes each step to `trace` unless that is
// null.
Sightings Simulate(uint64_t seed, std::ostream* trace);

}  // namespace drover::sim
