// Divides a worker's slots fairly among its masters.
#pragma once

#include <cstdint>
#include <span>

namespace drover::worker {

// What one master has and wants of a worker's slots.
struct SlotDemand {
  // How many slots its slow attempts keep, which cannot be shared out.
  int fixed = 0;
  // How many of its attempts have a slot or need one.
  int demand = 0;
  // Whether it has more jobs waiting that it could send.
  bool backlog = false;
  // When it last sent work, as a count of the batches from all masters.
  uint64_t last_served = 0;

  // Set by ShareSlots: how many slots the master may use.
  int share = 0;
};

// Sets each `share`. Every slot that is not fixed goes to the master that has
// the fewest and wants more; a tie goes to the one served longest ago. Slots
// that no master wants are offered to all, so the first to have work gets them.
void ShareSlots(int slots, std::span<SlotDemand> demands);

}  // namespace drover::worker
