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
  seen_.sampled_bytes = std::max(seen_.sampled_bytes, sample.proven_bytes);
  seen_.reachable_bytes =
      std::max(seen_.reachable_bytes, ReachableBytes(sample.page_faults));
  seen_.mapped_file_bytes =
      std::max(seen_.mapped_file_bytes, sample.mapped_file_bytes);
  seen_.used_bytes = sample.used_bytes;
  seen_.page_faults = sample.page_faults;
}

// A fault allocates one page, but maps 16 or more pages of a file.
int64_t MemoryPeak::ReachableBytes(int64_t page_faults) const {
  return seen_.used_bytes + (page_faults - seen_.page_faults) * getpagesize();
}

int64_t MemoryPeak::ProvenBytes(const CommandResult& result) const {
  if (seen_.mapped_file_bytes >= kManyMappedBytes) return seen_.sampled_bytes;
  const int64_t without_files =
      static_cast<int64_t>(result.peak_memory_bytes) -
      std::max(seen_.mapped_file_bytes, kUsualCodeBytes);
  const int64_t reachable =
      std::max(seen_.reachable_bytes,
               ReachableBytes(static_cast<int64_t>(result.page_faults)));
  return std::max(seen_.sampled_bytes, std::min(without_files, reachable));
}

int64_t MemoryPeak::LikelyBytes(const CommandResult& result) const {
  const int64_t files =
      seen_.mapped_file_bytes >= kManyMappedBytes ? seen_.mapped_file_bytes : 0;
  return std::max(seen_.sampled_bytes,
                  static_cast<int64_t>(result.peak_memory_bytes) - files);
}

}  // namespace drover::process
