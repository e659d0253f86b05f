#include "server/process/memory/peak.h"

#include <unistd.h>

#include <algorithm>

namespace drover::process {
namespace {

// What a program's code and libraries are taken to add to the kernel's peak.
constexpr int64_t kUsualCodeBytes = int64_t{8} << 20;
// A tree that has this much of mapped files may map much more at any moment.
constexpr int64_t kManyMappedBytes = int64_t{32} << 20;

}  // namespace

void MemoryPeak::Add(const MemorySample& sample) {
  sampled_ = std::max(sampled_, sample.proven_bytes);
  reachable_ = std::max(reachable_, ReachableBytes(sample.page_faults));
  mapped_files_ = std::max(mapped_files_, sample.mapped_file_bytes);
  last_ = sample;
}

// A fault allocates one page, but maps 16 or more pages of a file.
int64_t MemoryPeak::ReachableBytes(int64_t page_faults) const {
  if (!last_) return 0;
  return last_->used_bytes + (page_faults - last_->page_faults) * getpagesize();
}

int64_t MemoryPeak::ProvenBytes(const CommandResult& result) const {
  if (mapped_files_ >= kManyMappedBytes) return sampled_;
  const int64_t without_files = static_cast<int64_t>(result.peak_memory_bytes) -
                                std::max(mapped_files_, kUsualCodeBytes);
  const int64_t reachable = std::max(
      reachable_, ReachableBytes(static_cast<int64_t>(result.page_faults)));
  return std::max(sampled_, std::min(without_files, reachable));
}

int64_t MemoryPeak::LikelyBytes(const CommandResult& result) const {
  const int64_t files = mapped_files_ >= kManyMappedBytes ? mapped_files_ : 0;
  return std::max(sampled_,
                  static_cast<int64_t>(result.peak_memory_bytes) - files);
}

}  // namespace drover::process
