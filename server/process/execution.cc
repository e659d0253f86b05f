#include "server/process/execution.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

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
  SendToHelper({.type = Message::Type::kStop,
                .grace_milliseconds = grace.count(),
                .signal = signal});
}

void Execution::SetSuspended(bool suspended) {
  const MutexLock lock(mutex_);
  was_suspended_ = was_suspended_ || suspended;
  if (std::exchange(suspended_, suspended) == suspended) return;
  SendToHelper(
      {.type = suspended ? Message::Type::kSuspend : Message::Type::kContinue});
}

int Execution::Connect(pid_t helper, int socket, const Message& run,
                       std::string_view payload,
                       std::span<const int> descriptors) {
  const MutexLock lock(mutex_);
  if (kill_at_) return ECANCELED;
  helper_socket_ = socket;
  helper_pid_ = helper;
  const int error = Send(socket, run, payload, descriptors, MSG_DONTWAIT);
  if (error == 0 && suspended_) SendToHelper({.type = Message::Type::kSuspend});
  return error;
}

void Execution::Disconnect() {
  const MutexLock lock(mutex_);
  helper_socket_ = -1;
  helper_pid_.reset();
}

void Execution::SendToHelper(const Message& message) {
  if (helper_socket_ >= 0) Send(helper_socket_, message, {}, {}, MSG_DONTWAIT);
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
