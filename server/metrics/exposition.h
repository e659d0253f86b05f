// From snapshots to Prometheus' text format. docs/metrics.md lists the series.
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
  // The pool of this process.
  v1::Worker worker;
  // Set in a process that is only a worker, and `master` in one that leads.
  std::optional<MasterCount> masters;
  std::optional<MasterStatistics> master;
  std::map<std::string_view, Histogram> call_times;
  // These are there whether or not it leads, so that an outage of the store
  // cannot take them away.
  bool store_healthy = true;
  int64_t commit_failures = 0;
  bool store_full = false;
};

std::string Expose(const MetricsSnapshot& snapshot);

}  // namespace drover
