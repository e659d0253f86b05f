// Simulates one batch of one program on one worker, while something that part
// of the batch needs is dead and after it is back. The RuleChecker checks every
// step.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "tests/sim/world.h"

namespace drover::sim {

struct OutageScenario {
  uint64_t seed = 0;
  int32_t slots = 4;
  int32_t max_limbo = 64;
  int jobs = 120;
  // The batch is divided evenly among this many queues, and so kinds.
  int queues = 1;
  // Returns how the batch's job with this index behaves. Every cause that it
  // gives is dead during the outage.
  std::function<World::Job(int)> job;
  Duration length = std::chrono::minutes(30);
  Duration time_to_recover = std::chrono::minutes(20);
  // An attempt that has met the dead cause never ends, as with a connection to
  // a host that has forgotten it.
  bool hangs_are_final = false;
};

struct OutageOutcome {
  // These count the batch's jobs at the end of the outage.
  int completed_meanwhile = 0;
  int stuck = 0;
  // Whether limbo ever overflowed, so that a stuck job kept its slot.
  bool degraded = false;
  // Whether a job of another program, submitted late in the outage, ran.
  bool other_job_ran = false;
  // How many of the batch's jobs had completed long after the outage.
  int completed = 0;
};

// Throws at the first broken rule.
OutageOutcome SimulateOutage(const OutageScenario& outage);

}  // namespace drover::sim
