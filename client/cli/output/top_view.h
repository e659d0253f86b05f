// Lays out the screen of `drover top` as lines of text.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/output/text.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// What the screen needs of a STUCK job. The texts are printable.
struct StuckJob {
  static StuckJob Of(const v1::Job& job);

  int64_t id = 0;
  std::string work;
  // Jobs with the same text here share an entry: "on the mount /mnt/scans".
  std::string group;
  std::string summary;
};

// The state of the server at one refresh.
struct TopData {
  v1::ListWorkersResponse workers;
  v1::ListQueuesResponse queues;
  v1::ListResourcesResponse resources;
  v1::ListFeedsResponse feeds;
  // Some or all of the STUCK jobs, by rising id.
  std::vector<StuckJob> stuck;
  v1::ServerStatus server;
  // Whether only `server` is filled in, because the store hangs or fails.
  bool only_server = false;
};

// Returns at most `rows` lines of at most `columns` columns. Either limit may
// be npos. The sections are, in order: the store's problems, totals and full
// limbos; then stuck jobs by cause, overdue jobs by kind, blocked work, queues
// and workers. If the rows do not suffice, the last five sections share them,
// and each says how many lines it left out.
Lines RenderTop(const TopData& snapshot, size_t columns, size_t rows);

}  // namespace drover::cli
