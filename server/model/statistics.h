// The counters, gauges and histograms that a master keeps for its metrics.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/base/time.h"
#include "drover/v1/job.pb.h"
#include "drover/v1/worker.pb.h"
#include "server/model/size.h"

namespace drover {

class Histogram {
 public:
  // `bounds` are the buckets' upper bounds, in rising order. They must outlive
  // the histogram.
  explicit Histogram(std::span<const double> bounds)
      : bounds_(bounds), counts_(bounds.size() + 1) {}

  void Observe(double value) {
    ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
    sum_ += value;
  }
  void Observe(Duration duration) {
    Observe(std::chrono::duration<double>(duration).count());
  }

  std::span<const double> bounds() const { return bounds_; }
  // The count of each bucket, not cumulative. The last is for values above all
  // bounds.
  const std::vector<uint64_t>& counts() const { return counts_; }
  double sum() const { return sum_; }

 private:
  std::span<const double> bounds_;
  std::vector<uint64_t> counts_;
  double sum_ = 0;
};

inline constexpr std::array kJobSecondsBounds = {
    .001, .01, .1, .5, 1., 5., 15., 60., 300., 900., 3600., 14400., 86400.};
inline constexpr std::array kCallSecondsBounds = {
    .0001, .00025, .0005, .001, .0025, .005, .01, .025, .1, .25, 1., 5., 60.};
inline constexpr std::array kSizeBounds = {1.,    4.,    16.,    64.,   256.,
                                           1024., 4096., 16384., 65536.};

using CountByState = std::array<int64_t, v1::Job::State_ARRAYSIZE>;

// Counts what has happened to jobs since the process started.
struct JobCounters {
  // Clients can invent any number of queues, so only this many get metrics of
  // their own. The rest are counted together.
  static constexpr size_t kMaxQueues = 100;
  static constexpr char kOtherQueues[] = "(other)";

  // Returns the entry of `finished` that counts this queue. Its address is
  // stable.
  std::pair<const std::string, CountByState>& EntryFor(
      const std::string& queue) {
    const bool own = finished.size() < kMaxQueues || finished.contains(queue);
    return *finished.try_emplace(own ? queue : kOtherQueues).first;
  }

  std::map<std::string, CountByState> finished;
  int64_t stuck = 0;
  // How many attempts have ended with OUT_OF_MEMORY.
  int64_t out_of_memory = 0;
  int64_t quarantines = 0;
  int64_t workers_lost = 0;
  int64_t removed = 0;
  Histogram queue_wait{kJobSecondsBounds};
  Histogram run_time{kJobSecondsBounds};
};

struct SchedulerGauges {
  // The keys are the same as those of JobCounters::finished.
  std::map<std::string, CountByState> unfinished;
  Duration oldest_waiting{0};
  // How many running jobs are far beyond their kind.
  int64_t overdue = 0;
  std::array<int64_t, v1::Worker::Health_ARRAYSIZE> workers{};
  int64_t resources_quarantined = 0;
  int64_t queues_paused = 0;
  // What the connected workers have, and what this master's jobs have reserved
  // of that.
  Size capacity;
  Size reserved;
  // How many running jobs wait for other jobs.
  int64_t lending = 0;
};

// Counts a worker's masters.
struct MasterCount {
  int32_t connected = 0;
  int32_t disconnected = 0;
};

struct MasterStatistics {
  JobCounters counters;
  SchedulerGauges gauges;
  // How many feeds report a problem.
  int64_t feeds_troubled = 0;
  Histogram commit_time{kCallSecondsBounds};
  Histogram commit_changes{kSizeBounds};
  Histogram dispatch_size{kSizeBounds};
  int64_t store_bytes = 0;
};

}  // namespace drover
