// Finds out which of a `map`'s jobs containment holds back, which their events
// do not tell. The map can then submit later items, which may be healthy.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <set>

#include "client/base/mutex.h"
#include "drover/client.h"

namespace drover::cli {

// A job counts as held back from when it is seen to be until its next event.
// Update and count are thread-safe. Only one thread may call the others.
class HeldBackJobs {
 public:
  using Clock = std::chrono::steady_clock;

  explicit HeldBackJobs(const client::Client& client) : client_(client) {}

  // Records a job's new state.
  void Update(client::JobId id, v1::Job::State state);
  int64_t count() const;

  // Reads up to 200 of the jobs that have waited for longer than Pause, unless
  // it has done so within that time. So it makes no call while jobs start
  // promptly.
  void Poll();
  // This is 5 ms just after a job was found held back, as more are likely to
  // follow, and grows to half a second.
  Clock::duration Pause() const;

 private:
  const client::Client& client_;
  Clock::time_point last_read_;
  Clock::time_point last_found_;

  mutable Mutex mutex_;
  // The ACCEPTED jobs that are not in `held_back_`, and since when they are.
  std::map<client::JobId, Clock::time_point> waiting_ DROVER_GUARDED_BY(mutex_);
  std::set<client::JobId> held_back_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover::cli
