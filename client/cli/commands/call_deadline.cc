#include "client/cli/commands/call_deadline.h"

#include <condition_variable>
#include <utility>

#include "client/base/mutex.h"

namespace drover::cli {

bool SleepUntil(std::chrono::steady_clock::time_point time,
                const std::stop_token& stop) {
  Mutex mutex;
  MutexLock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time,
                                           [] { return false; });
  return !stop.stop_requested();
}

CallDeadline::CallDeadline(client::Deadline deadline,
                           std::function<bool()> confirm) {
  if (!deadline) return;
  timer_ = std::jthread([this, at = *deadline, confirm = std::move(confirm)](
                            const std::stop_token& destroyed) {
    if (SleepUntil(at, destroyed) && (!confirm || confirm()))
      source_.request_stop();
  });
}

}  // namespace drover::cli
