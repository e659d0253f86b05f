// Counts a worker's slots for people and for metrics.
#pragma once

#include <algorithm>
#include <cstdint>

#include "drover/v1/worker.pb.h"

namespace drover {

struct SlotCount {
  int64_t busy = 0;
  int64_t all = 0;
};

// A slot is one CPU. `Worker.slots` has one entry for each job, whatever its
// size, so where jobs have sizes this goes by the CPUs that they have reserved.
inline SlotCount CountSlots(const v1::Worker& worker) {
  if (std::ranges::any_of(worker.slots(), &v1::Slot::has_size)) {
    const int64_t busy = (worker.reserved().millicpus() + 999) / 1000;
    return {.busy = busy, .all = std::max<int64_t>(busy, worker.size())};
  }
  const auto is_busy = [](const v1::Slot& slot) { return slot.job_id() != 0; };
  return {.busy = std::ranges::count_if(worker.slots(), is_busy),
          .all = worker.slots_size()};
}

}  // namespace drover
