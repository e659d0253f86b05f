// Which job holds each unique_key.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"

namespace drover {

class UniqueKeys {
 public:
  // The key must be free.
  void Take(JobId job, const std::string& key) {
    holders_.emplace(key, job);
    keys_.emplace(job, key);
  }

  // The job must hold one.
  void Release(JobId job) { holders_.erase(keys_.extract(job).mapped()); }

  // None if the key is free.
  JobId HolderOf(const std::string& key) const {
    const auto holder = holders_.find(key);
    return holder == holders_.end() ? JobId() : holder->second;
  }

 private:
  absl::flat_hash_map<std::string, JobId> holders_;
  absl::flat_hash_map<JobId, std::string> keys_;
};

}  // namespace drover
