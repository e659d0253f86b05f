#pragma once

#include <cstdint>
#include <span>

namespace drover::worker {

// What one master has and wants of a worker's slots.
struct SlotDemand {
  // Slots that its attempts are in, and will not soon leave.
  int fixed = 0;
  // Its attempts that have a slot or need one.
  int demand = 0;
  // It has jobs waiting that it could send.
  bool backlog = false;
  // Rises whenever any master sends work; this is as of its own last time.
  uint64_t last_served = 0;

  // The answer: how many slots it may count as its own.
  int share = 0;
};

// Gives each slot that is not fixed to the master that has the fewest and wants
// more, and among equals to the one served longest ago. Slots that none wants
// are offered to all, as whoever is first to have work should get them.
void ShareSlots(int slots, std::span<SlotDemand> demands);

}  // namespace drover::worker
