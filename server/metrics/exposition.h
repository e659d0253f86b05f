// Formats a snapshot of the server's statistics in Prometheus' text format.
// docs/metrics.md lists the series.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "drover/v1/worker.pb.h"
#include "server/model/statistics.h"

namespace drover {

struct MetricsSnapshot {
  std::string version;
  // The status of this process's worker.
  v1::Worker worker;
  // This is set if the process is only a worker.
  std::optional<MasterCount> masters;
  // This is set if the process runs a master, which a follower does not.
  std::optional<MasterStatistics> master;
  std::map<std::string_view, Histogram> call_times;
  // These are outside `master`, so that they are still reported when an outage
  // of the store has stopped the master.
  bool store_healthy = true;
  int64_t commit_failures = 0;
  bool store_full = false;
};

std::string Expose(const MetricsSnapshot& snapshot);

}  // namespace drover
