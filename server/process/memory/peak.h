// Works out the most memory that a command's tree has used, from the samples of
// it and from what the kernel says when it ends.
#pragma once

#include <cstdint>

#include "server/process/command.h"
#include "server/process/memory/tree_memory.h"

namespace drover::process {

// The kernel knows the peak of the largest process, even one that lasted only
// between two samples. But it counts mapped files too, so that figure proves
// only as much as the tree's page faults could have allocated.
class MemoryPeak {
 public:
  // All that the samples have shown. A process that takes over goes on from it.
  struct Seen {
    int64_t sampled_bytes = 0;
    // The most that the tree can have used between two samples.
    int64_t reachable_bytes = 0;
    int64_t mapped_file_bytes = 0;
    // These two are of the last sample.
    int64_t used_bytes = 0;
    int64_t page_faults = 0;
  };

  MemoryPeak() = default;
  explicit MemoryPeak(const Seen& earlier) : seen_(earlier) {}

  void Add(const MemorySample& sample);
  int64_t sampled_bytes() const { return seen_.sampled_bytes; }
  const Seen& seen() const { return seen_; }

  // The tree has used at least this much, so a job may be failed for it.
  int64_t ProvenBytes(const CommandResult& result) const;
  // The best estimate. It may include mapped files that no sample saw.
  int64_t LikelyBytes(const CommandResult& result) const;

 private:
  // The most that the tree can have used since the last sample, if it has made
  // `page_faults` in all.
  int64_t ReachableBytes(int64_t page_faults) const;

  Seen seen_;
};

}  // namespace drover::process
