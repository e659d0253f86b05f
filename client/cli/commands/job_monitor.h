// Finds out, for `run`, `map` and `wait`, what their jobs' events do not tell:
// that a quarantine holds the jobs back, and how long they are likely to take.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "client/base/mutex.h"
#include "client/cli/output/console.h"
#include "drover/client.h"

namespace drover::cli {

// Polls the server on its own thread: after a second, and then less and less
// often, down to every 15 seconds. It tells the user of each quarantine once,
// and of 100 at most. Thread-safe.
class JobMonitor {
 public:
  // Returns the ids of the jobs that are not known to have finished. It is
  // called on the monitor's thread.
  using Unfinished = std::function<std::vector<client::JobId>()>;

  JobMonitor(client::Client client, Console& console, Unfinished unfinished);

  // Whether the user has been told of the quarantine that the job waits for.
  bool HasExplained(const v1::Job& job) const;
  // Returns the server's estimate for the jobs' queue. There is none unless a
  // progress bar is shown, and the jobs are about all that the queue has.
  std::optional<std::chrono::nanoseconds> TimeLeft() const;

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  void Poll(const std::stop_token& stop);
  void ReportQuarantines(const std::vector<client::JobId>& ids,
                         const std::stop_token& stop);
  std::optional<TimePoint> EstimateEnd(const std::vector<client::JobId>& ids,
                                       const std::stop_token& stop) const;

  const client::Client client_;
  Console& console_;
  const Unfinished unfinished_;
  mutable Mutex mutex_;
  // The resources whose quarantines the user has been told of.
  std::set<std::string> reported_ DROVER_GUARDED_BY(mutex_);
  std::optional<TimePoint> likely_end_ DROVER_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace drover::cli
