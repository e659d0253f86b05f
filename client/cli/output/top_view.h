// What `drover top` shows.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

struct Snapshot {
  v1::ListWorkersResponse workers;
  v1::ListQueuesResponse queues;
  v1::ListResourcesResponse resources;
  v1::ListFeedsResponse feeds;
  // Some or all of the STUCK jobs, for their diagnoses.
  std::vector<v1::Job> stuck;
  v1::ServerStatus server;
  // Only `server` could be had, as the store hangs or fails.
  bool only_server = false;
};

// At most `rows` printable lines of at most `columns`; either may be npos.
// The store's problems, totals, stuck jobs, quarantines, queues and workers, in
// that order. When rows are short the last four share them, and each says how
// many lines it has left out.
std::vector<std::string> RenderTop(const Snapshot& snapshot, size_t columns,
                                   size_t rows);

}  // namespace drover::cli
