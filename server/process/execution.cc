#include "server/process/execution.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "server/process/protocol.h"

namespace drover::process {

void Execution::Stop(std::chrono::milliseconds grace, int signal) {
  // Keeps the deadline within the clock's range.
  constexpr std::chrono::milliseconds kLongestGrace = std::chrono::years(1);
  grace = std::clamp(grace, std::chrono::milliseconds(0), kLongestGrace);
  const auto kill_at = std::chrono::steady_clock::now() + grace;

  const MutexLock lock(mutex_);
  // Only an earlier deadline is sent, so repeated calls cannot fill the socket.
  if (kill_at_ && *kill_at_ <= kill_at) return;
  kill_at_ = kill_at;
  if (helper_socket_ < 0) return;
  Send(helper_socket_,
       {.type = Message::Type::kStop,
        .grace_milliseconds = grace.count(),
        .signal = signal},
       {}, {}, MSG_DONTWAIT);
}

void Execution::SetSuspended(bool suspended) {
  const MutexLock lock(mutex_);
  was_suspended_ = was_suspended_ || suspended;
  if (std::exchange(suspended_, suspended) == suspended || helper_socket_ < 0)
    return;
  Send(helper_socket_,
       {.type = suspended ? Message::Type::kSuspend : Message::Type::kContinue},
       {}, {}, MSG_DONTWAIT);
}

bool Execution::suspended() const {
  const MutexLock lock(mutex_);
  return suspended_ && !kill_at_;
}

bool Execution::ever_signalled() const {
  const MutexLock lock(mutex_);
  return kill_at_ || was_suspended_;
}

bool Execution::stopped() const {
  const MutexLock lock(mutex_);
  return kill_at_.has_value();
}

std::optional<pid_t> Execution::helper_pid() const {
  const MutexLock lock(mutex_);
  return helper_pid_;
}

}  // namespace drover::process
