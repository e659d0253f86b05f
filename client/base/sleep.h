// A sleep that a stop request ends.
#pragma once

#include <chrono>
#include <condition_variable>
#include <stop_token>

#include "client/base/mutex.h"

namespace drover {

// Returns false, at once, if `stop` is requested.
inline bool SleepUntil(std::chrono::steady_clock::time_point time,
                       const std::stop_token& stop) {
  Mutex mutex;
  MutexLock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time,
                                           [] { return false; });
  return !stop.stop_requested();
}

}  // namespace drover
