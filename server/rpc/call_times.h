// How long calls take.
#pragma once

#include <map>
#include <mutex>
#include <string_view>

#include "server/model/statistics.h"

namespace drover {

// Thread-safe.
class CallTimes {
 public:
  // `method` must be a literal.
  void Observe(std::string_view method, Duration time) {
    const std::lock_guard lock(mutex_);
    times_.try_emplace(method, kCallSecondsBounds).first->second.Observe(time);
  }

  std::map<std::string_view, Histogram> Snapshot() const {
    const std::lock_guard lock(mutex_);
    return times_;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string_view, Histogram> times_;  // Guarded by mutex_.
};

}  // namespace drover
