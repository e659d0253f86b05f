// Works out the most memory that a command's tree has used, from the samples of
// it and from what the kernel says when it ends.
#pragma once

#include <cstdint>
#include <optional>

#include "server/process/command.h"
#include "server/process/memory/tree_memory.h"

namespace drover::process {

// The kernel knows the peak of the largest process, even one that lasted only
// between two samples. But it counts mapped files too, so that figure proves
// only as much as the tree's page faults could have allocated.
class MemoryPeak {
 public:
  MemoryPeak() = default;
  // For a tree that another process has sampled until now.
  explicit MemoryPeak(int64_t earlier_bytes)
      : sampled_(earlier_bytes), last_(std::nullopt) {}

  void Add(const MemorySample& sample);
  int64_t sampled_bytes() const { return sampled_; }

  // The tree has used at least this much, so a job may be failed for it.
  int64_t ProvenBytes(const CommandResult& result) const;
  // The best estimate. It may include mapped files that no sample saw.
  int64_t LikelyBytes(const CommandResult& result) const;

 private:
  // The most that the tree can have used since the last sample, if it has made
  // `page_faults` in all.
  int64_t ReachableBytes(int64_t page_faults) const;

  int64_t sampled_ = 0;
  int64_t reachable_ = 0;
  int64_t mapped_files_ = 0;
  // A new tree begins with nothing.
  std::optional<MemorySample> last_ = MemorySample();
};

}  // namespace drover::process
