// The numbers that a master keeps about itself, as plain values.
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

namespace drover {

class Histogram {
 public:
  // The buckets' upper bounds, rising. They must outlive the histogram.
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
  // One for each bound, not cumulative, and then one for all that is larger.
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

// What has happened to jobs since the process started.
struct JobCounters {
  // Clients choose queue names, so only this many get series of their own.
  static constexpr size_t kMaxQueues = 100;
  static constexpr char kOtherQueues[] = "(other)";

  // The entry under which a queue is counted. Its address never changes.
  std::pair<const std::string, CountByState>& EntryFor(
      const std::string& queue) {
    const bool own = finished.size() < kMaxQueues || finished.contains(queue);
    return *finished.try_emplace(own ? queue : kOtherQueues).first;
  }

  std::map<std::string, CountByState> finished;
  int64_t stuck = 0;
  int64_t quarantines = 0;
  int64_t workers_lost = 0;
  int64_t removed = 0;
  Histogram queue_wait{kJobSecondsBounds};
  Histogram run_time{kJobSecondsBounds};
};

// How things stand now.
struct SchedulerGauges {
  // By the names in JobCounters::finished.
  std::map<std::string, CountByState> unfinished;
  Duration oldest_waiting{0};
  std::array<int64_t, v1::Worker::Health_ARRAYSIZE> workers{};
  int64_t resources_quarantined = 0;
  int64_t queues_paused = 0;
};

// The masters that a worker has, by the state of their channels.
struct MasterCount {
  int32_t connected = 0;
  int32_t disconnected = 0;
};

struct MasterStatistics {
  JobCounters counters;
  SchedulerGauges gauges;
  int64_t feeds_troubled = 0;
  Histogram commit_time{kCallSecondsBounds};
  Histogram commit_changes{kSizeBounds};
  Histogram dispatch_size{kSizeBounds};
  int64_t store_bytes = 0;
};

}  // namespace drover
