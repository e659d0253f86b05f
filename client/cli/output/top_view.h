// Lays out the screen of `drover top` as lines of text.
#pragma once

#include <vector>

#include "client/cli/output/text.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// The state of the server at one refresh.
struct TopData {
  v1::ListWorkersResponse workers;
  v1::ListQueuesResponse queues;
  v1::ListResourcesResponse resources;
  v1::ListFeedsResponse feeds;
  // Some or all of the STUCK jobs, for their diagnoses.
  std::vector<v1::Job> stuck;
  v1::ServerStatus server;
  // Whether only `server` is filled in, because the store hangs or fails.
  bool only_server = false;
};

// Returns at most `rows` lines of at most `columns` columns. Either limit may
// be npos. The sections are, in order: the store's problems, totals, stuck
// jobs, blocked work, queues and workers. If the rows do not suffice, the last
// four sections share them, and each says how many lines it left out.
Lines RenderTop(const TopData& snapshot, size_t columns, size_t rows);

}  // namespace drover::cli
