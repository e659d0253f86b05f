// The scheduler's settings that are fixed at start-up. Those that a reload can
// change are in the Catalog.
#pragma once

#include <cstdint>
#include <string>

#include "client/base/limits.h"
#include "client/base/time.h"
#include "server/scheduler/router.h"

namespace drover {

struct SchedulerOptions {
  // How long a worker may be silent or away before its attempts count as lost.
  Duration lease = std::chrono::seconds(60);
  // A name that MakeRouter accepts.
  std::string router = kDefaultRouter;
  // The most assignments, and reports, in one message of a channel.
  int batch_size = 4096;
  int64_t max_unfinished_jobs = kMaxUnfinishedJobs;
  // The most memory for the job classes and unique keys of unfinished jobs.
  size_t max_distinct_bytes = kMaxDistinctBytes;
  // The instance of the last process's built-in worker, if this process has
  // taken over its commands.
  std::string taken_over_instance;
  // Seeds the random jitter of retry delays.
  uint64_t seed = 0;
};

}  // namespace drover
