#include "server/worker/allotment.h"

#include <algorithm>
#include <utility>

#include "client/base/limits.h"

namespace drover::worker {

Size SizeOf(const v1::Assignment& assignment) {
  if (!assignment.has_size()) return kOneSlot;
  const v1::Size& asked = assignment.size();
  return {.millicpus =
              asked.millicpus() > 0
                  ? std::min(asked.millicpus(), kMaxSlots * kMillicpusPerSlot)
                  : kMillicpusPerSlot,
          .memory_bytes = std::max<int64_t>(asked.memory_bytes(), 0),
          .gpus = std::max(asked.gpus(), 0)};
}

void Allotter::SetCapacity(int64_t memory_bytes,
                           std::vector<std::string> gpus) {
  all_ = {.memory_bytes = memory_bytes, .gpus = std::move(gpus)};
}

std::optional<Allotment> Allotter::Allot(const Size& size) {
  const Size needed{.memory_bytes = size.memory_bytes, .gpus = size.gpus};
  if (!needed.FitsIn(capacity() - reserved_)) return std::nullopt;
  Allotment allotment{.memory_bytes = needed.memory_bytes};
  for (const std::string& gpu : all_.gpus) {
    if (std::ssize(allotment.gpus) == needed.gpus) break;
    if (!reserved_gpus_.contains(gpu)) allotment.gpus.push_back(gpu);
  }
  Reserve(allotment);
  return allotment;
}

void Allotter::Reserve(const Allotment& allotment) {
  reserved_ += allotment.size();
  reserved_gpus_.insert(allotment.gpus.begin(), allotment.gpus.end());
}

void Allotter::Release(const Allotment& allotment) {
  reserved_ -= allotment.size();
  for (const std::string& gpu : allotment.gpus) reserved_gpus_.extract(gpu);
}

}  // namespace drover::worker
