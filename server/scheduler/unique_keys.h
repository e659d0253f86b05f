// Tracks which job holds each unique_key. A job holds its key for as long as it
// is in the job table.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/model/ids.h"
#include "server/model/shrink.h"

namespace drover {

class UniqueKeys {
 public:
  // The free keys that the jobs of one request mean to take.
  using Claims = absl::flat_hash_map<std::string, JobId>;

  // The key must be free.
  void Take(JobId job, const std::string& key) {
    holders_.emplace(key, job);
    keys_.emplace(job, key);
    bytes_ += BytesOf(key);
  }

  // The job must hold a key.
  void Release(JobId job) {
    const auto key = keys_.extract(job);
    bytes_ -= BytesOf(key.mapped());
    holders_.erase(key.mapped());
    ShrinkIfSparse(holders_);
    ShrinkIfSparse(keys_);
  }

  // Returns the job that holds or has claimed the key. If there is none, `job`
  // claims it and is returned.
  JobId Claim(const std::string& key, JobId job, Claims& claims) const {
    const auto holder = holders_.find(key);
    if (holder != holders_.end()) return holder->second;
    return claims.try_emplace(key, job).first->second;
  }

  // Roughly the memory that the keys take.
  size_t bytes() const { return bytes_; }

 private:
  // A key is in both maps, at about 64 bytes of overhead in each.
  static size_t BytesOf(const std::string& key) {
    return 2 * (64 + key.size());
  }

  size_t bytes_ = 0;
  absl::flat_hash_map<std::string, JobId> holders_;
  absl::flat_hash_map<JobId, std::string> keys_;
};

}  // namespace drover
