// Divides a worker's slots, memory and GPUs fairly among its masters.
#pragma once

#include <cstdint>
#include <span>

#include "server/model/size.h"
#include "server/worker/usage.h"

namespace drover::worker {

// What one master has and wants of a worker.
struct SlotDemand {
  // How many slots its slow attempts keep, which cannot be shared out.
  int fixed = 0;
  // How many slots its attempts have or need.
  int demand = 0;
  // Whether it has more jobs waiting that it could send.
  bool backlog = false;
  // When it last sent work, as a count of the batches from all masters.
  uint64_t last_served = 0;
  Usage usage;
  // The large job that it needs room for, if any, and since when, counted as
  // `last_served` is.
  Size wanted;
  uint64_t wanted_since = 0;

  // Set by KeepRoom: the share that it gets before others get a free slot, and
  // the free memory and GPUs that it may not use.
  int claimed = 0;
  Size kept_for_another;
  // Set by ShareSlots: how many slots are the master's, and how many it may
  // fill with new jobs. That is one fewer if a partly used slot is due to
  // another.
  int share = 0;
  int usable = 0;
};

// Keeps room for one master's `wanted` job, which would otherwise never fit
// among the small jobs of the others. The one that has waited longest has the
// turn, provided that it uses less than an equal part of the CPUs, and that no
// master with small jobs is left with nothing.
void KeepRoom(const Size& capacity, std::span<SlotDemand> demands);

// Sets each `share`. Every slot that is neither fixed nor claimed goes to the
// master that has the fewest and wants more; a tie goes to one with small jobs,
// and then to the one served longest ago. Slots that no master wants are
// offered to all, so the first to have work gets them.
void ShareSlots(int slots, std::span<SlotDemand> demands);

}  // namespace drover::worker
