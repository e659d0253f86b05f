#include "client/cli/commands/call_deadline.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace drover::cli {

CallDeadline::CallDeadline(client::Deadline deadline,
                           std::function<bool()> confirm) {
  if (!deadline) return;
  timer_ = std::jthread([this, at = *deadline, confirm = std::move(confirm)](
                            const std::stop_token& destroyed) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_until(lock, destroyed, at,
                                             [] { return false; });
    if (!destroyed.stop_requested() && (!confirm || confirm()))
      source_.request_stop();
  });
}

}  // namespace drover::cli
