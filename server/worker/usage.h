// What one attempt, or all of one master's, take of a worker.
#pragma once

#include <algorithm>
#include <cstdint>

#include "server/model/size.h"

namespace drover::worker {

// How many slots it takes to hold that many thousandths of a CPU.
inline int SlotsFor(int64_t millicpus) {
  return static_cast<int>((millicpus + kMillicpusPerSlot - 1) /
                          kMillicpusPerSlot);
}

struct Usage {
  // How many slots the attempts have or need. Lent CPUs stay with the lender's
  // master, for the jobs that borrow them.
  int slots() const {
    return std::max(threads,
                    SlotsFor(std::max(busy_millicpus, lent_millicpus)));
  }
  // How many slots must stay idle, as their CPUs are used by attempts that run
  // in other slots.
  int idle_slots() const {
    return std::max(0, SlotsFor(busy_millicpus) - threads);
  }

  Usage& operator+=(const Usage& other) {
    threads += other.threads;
    busy_millicpus += other.busy_millicpus;
    lent_millicpus += other.lent_millicpus;
    limbo_millicpus += other.limbo_millicpus;
    allotted += other.allotted;
    allotted_in_limbo += other.allotted_in_limbo;
    return *this;
  }
  Usage& operator-=(const Usage& other) {
    threads -= other.threads;
    busy_millicpus -= other.busy_millicpus;
    lent_millicpus -= other.lent_millicpus;
    limbo_millicpus -= other.limbo_millicpus;
    allotted -= other.allotted;
    allotted_in_limbo -= other.allotted_in_limbo;
    return *this;
  }

  // The attempts that have one of the pool's own slots, or are queued for one.
  int threads = 0;
  // The CPUs of those that are neither in limbo nor lending.
  int64_t busy_millicpus = 0;
  // The CPUs that attempts in the pool's own slots are lending.
  int64_t lent_millicpus = 0;
  // What the master counts for those in limbo, and so gets back as credit.
  int64_t limbo_millicpus = 0;
  // Memory and GPUs.
  Size allotted;
  Size allotted_in_limbo;
};

}  // namespace drover::worker
