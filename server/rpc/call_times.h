// A histogram of the duration of each unary gRPC method, for the metrics.
#pragma once

#include <map>
#include <string_view>

#include "client/base/mutex.h"
#include "server/model/statistics.h"

namespace drover {

// Thread-safe.
class CallTimes {
 public:
  // `method` is not copied, so it must be a string literal.
  void Observe(std::string_view method, Duration time) {
    const MutexLock lock(mutex_);
    times_.try_emplace(method, kCallSecondsBounds).first->second.Observe(time);
  }

  std::map<std::string_view, Histogram> Snapshot() const {
    const MutexLock lock(mutex_);
    return times_;
  }

 private:
  mutable Mutex mutex_;
  std::map<std::string_view, Histogram> times_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
