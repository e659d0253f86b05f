// The places that lenders have in the limits of queues and of named resources.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/scheduler/ready_queues.h"

namespace drover {

// For a job that some lender waits for, each limit is higher by these places.
// It may have those of any lender, or two lenders that each hold what the
// other's job needs would wait for ever.
class LentPlaces {
 public:
  void AddLender(const ClassQueue& class_queue) {
    ++by_queue_[class_queue.queue];
    for (const std::string& name : class_queue.job_class->resources)
      ++by_resource_[name];
  }
  void Clear() {
    by_queue_.clear();
    by_resource_.clear();
  }

  bool empty() const { return by_queue_.empty(); }
  int32_t InQueue(const Queue& queue) const {
    const auto count = by_queue_.find(&queue);
    return count == by_queue_.end() ? 0 : count->second;
  }
  int32_t InResource(const std::string& name) const {
    const auto count = by_resource_.find(name);
    return count == by_resource_.end() ? 0 : count->second;
  }

 private:
  absl::flat_hash_map<const Queue*, int32_t> by_queue_;
  absl::flat_hash_map<std::string, int32_t> by_resource_;
};

}  // namespace drover
