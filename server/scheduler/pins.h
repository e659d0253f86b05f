// The jobs that memos name.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"

namespace drover {

class Pins {
 public:
  // In place of those that the memo named before.
  void Set(const std::string& saved_state, std::vector<JobId> jobs) {
    if (const auto before = by_saved_state_.extract(saved_state)) {
      for (const JobId job : before.mapped()) {
        if (--counts_.at(job) == 0) counts_.erase(job);
      }
    }
    for (const JobId job : jobs) ++counts_[job];
    if (!jobs.empty()) by_saved_state_[saved_state] = std::move(jobs);
  }

  bool Has(JobId job) const { return counts_.contains(job); }

 private:
  absl::flat_hash_map<std::string, std::vector<JobId>> by_saved_state_;
  absl::flat_hash_map<JobId, int32_t> counts_;
};

}  // namespace drover
