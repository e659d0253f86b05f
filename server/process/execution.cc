#include "server/process/execution.h"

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
  stop_signal_ = signal;
  SendStop(grace);
}

void Execution::SendStop(std::chrono::milliseconds grace) {
  SendToHelper({.type = Message::Type::kStop,
                .signal = stop_signal_,
                .grace_milliseconds = grace.count()});
}

void Execution::SetSuspended(bool suspended) {
  const MutexLock lock(mutex_);
  if (std::exchange(suspended_, suspended) == suspended) return;
  SendToHelper(
      {.type = suspended ? Message::Type::kSuspend : Message::Type::kContinue});
}

int Execution::Connect(pid_t helper, int socket,
                       absl::FunctionRef<int()> send_run) {
  const MutexLock lock(mutex_);
  if (kill_at_) return ECANCELED;
  helper_socket_ = socket;
  helper_pid_ = helper;
  const int error = send_run();
  if (error == 0 && suspended_) SendToHelper({.type = Message::Type::kSuspend});
  return error;
}

void Execution::Reconnect(pid_t helper, int socket) {
  const MutexLock lock(mutex_);
  helper_socket_ = socket;
  helper_pid_ = helper;
  if (!kill_at_) {
    return SendToHelper({.type = suspended_ ? Message::Type::kSuspend
                                            : Message::Type::kContinue});
  }
  SendStop(std::chrono::ceil<std::chrono::milliseconds>(
      *kill_at_ - std::chrono::steady_clock::now()));
}

void Execution::Disconnect() {
  const MutexLock lock(mutex_);
  helper_socket_ = -1;
  helper_pid_.reset();
}

void Execution::SendToHelper(const Message& message) {
  if (helper_socket_ >= 0) Send(helper_socket_, message);
}

bool Execution::suspended() const {
  const MutexLock lock(mutex_);
  return suspended_ && !kill_at_;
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
