// Keeps what `drover top` shows of the stuck jobs from one refresh to the next,
// because their diagnoses are too large to read every second.
#pragma once

#include <cstdint>
#include <map>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/output/top_view.h"
#include "drover/client.h"

namespace drover::cli {

// Not thread-safe.
class StuckJobCache {
 public:
  // Returns up to 10,000 of the jobs that are stuck on the workers, by rising
  // id. It reads those that are new. As a diagnosis can be replaced, it also
  // reads again the 50 that were read longest ago.
  absl::StatusOr<std::vector<StuckJob>> Refresh(
      const client::Client& client, const v1::ListWorkersResponse& workers,
      const std::stop_token& stop);

 private:
  struct Entry {
    StuckJob job;
    // The value of `refreshes_` when the job was read.
    int64_t read_at = 0;
  };

  std::map<client::JobId, Entry> entries_;
  int64_t refreshes_ = 0;
};

}  // namespace drover::cli
