#include "server/process/progress/thread_wait.h"

#include <linux/futex.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>
#include <string_view>
#include <utility>

namespace drover::process {
namespace {

using Timeout = std::optional<std::chrono::nanoseconds>;

// Reads a timespec or a timeval from the thread's memory. `unit` is the
// nanoseconds in its fraction's unit: 1 or 1,000. A null pointer means that
// there is no timeout.
Timeout ReadTime(const std::string& folder, uint64_t address,
                 int64_t unit = 1) {
  // Later times would overflow, and are as good as never.
  constexpr uint64_t kMaxSeconds = uint64_t{1} << 33;
  constexpr uint64_t kMaxFraction = 1'000'000'000;
  std::array<uint64_t, 2> parts = {};
  if (address == 0 ||
      ReadMemory(folder, address, sizeof parts)
              .copy(reinterpret_cast<char*>(parts.data()), sizeof parts) <
          sizeof parts ||
      parts[0] > kMaxSeconds || parts[1] > kMaxFraction) {
    return std::nullopt;
  }
  return std::chrono::seconds(parts[0]) +
         std::chrono::nanoseconds(static_cast<int64_t>(parts[1]) * unit);
}

Timeout TimeUntil(Timeout deadline, clockid_t clock) {
  timespec now = {};
  if (!deadline || clock_gettime(clock, &now) != 0) return std::nullopt;
  return *deadline - std::chrono::seconds(now.tv_sec) -
         std::chrono::nanoseconds(now.tv_nsec);
}

Timeout FromMilliseconds(uint64_t argument) {
  const auto count = static_cast<int32_t>(argument);
  return count < 0 ? Timeout() : std::chrono::milliseconds(count);
}

Timeout TimeoutOf(const std::string& folder, const SystemCall& call) {
  const std::string_view name = call.shape.name;
  const auto& arguments = call.arguments;
  if (name == "nanosleep") return ReadTime(folder, arguments[0]);
  if (name == "clock_nanosleep") {
    const Timeout time = ReadTime(folder, arguments[2]);
    return (arguments[1] & TIMER_ABSTIME) == 0
               ? time
               : TimeUntil(time, static_cast<clockid_t>(arguments[0]));
  }
  if (name == "futex") {
    const Timeout time = ReadTime(folder, arguments[3]);
    const auto operation = static_cast<int>(arguments[1]);
    if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT) return time;
    return TimeUntil(time, (operation & FUTEX_CLOCK_REALTIME) != 0
                               ? CLOCK_REALTIME
                               : CLOCK_MONOTONIC);
  }
  if (name == "poll") return FromMilliseconds(arguments[2]);
  if (name == "ppoll") return ReadTime(folder, arguments[2]);
  if (name == "select") return ReadTime(folder, arguments[4], /*unit=*/1000);
  if (name == "pselect6") return ReadTime(folder, arguments[4]);
  if (name == "epoll_pwait2") return ReadTime(folder, arguments[3]);
  if (call.shape.kind == CallShape::Kind::kEpoll)
    return FromMilliseconds(arguments[3]);
  return std::nullopt;
}

// `polled` says that the descriptor is one of several in a poll. A file there
// is a FIFO or a device, since a plain file is always ready.
ThreadWait::Kind KindOfWaitOn(Descriptors::Kind kind, bool polled) {
  switch (kind) {
    case Descriptors::Kind::kFile:
      return polled ? ThreadWait::Kind::kPipe : ThreadWait::Kind::kStorage;
    case Descriptors::Kind::kPipe:
      return ThreadWait::Kind::kPipe;
    case Descriptors::Kind::kTcp:
      return ThreadWait::Kind::kTcp;
    case Descriptors::Kind::kUdp:
    case Descriptors::Kind::kUnix:
      return ThreadWait::Kind::kMessage;
    default:
      return ThreadWait::Kind::kTime;
  }
}

}  // namespace

ThreadWait ClassifyWait(const std::string& folder, const SystemCall& call,
                        std::vector<int> fds, const Descriptors& descriptors) {
  using Call = CallShape::Kind;
  ThreadWait wait{.fds = std::move(fds), .timeout = TimeoutOf(folder, call)};
  const Call kind = call.shape.kind;
  const bool polls =
      kind == Call::kPoll || kind == Call::kSelect || kind == Call::kEpoll;
  const bool on_descriptor = kind == Call::kFile || kind == Call::kSend;
  if (kind == Call::kChild || kind == Call::kSignal) {
    wait.kind = ThreadWait::Kind::kChild;
  } else if (on_descriptor && wait.fds.empty()) {
    wait.kind = ThreadWait::Kind::kStorage;
  } else if (polls || on_descriptor || wait.timeout) {
    wait.kind = ThreadWait::Kind::kTime;
    for (const int fd : wait.fds)
      wait.kind =
          std::max(wait.kind, KindOfWaitOn(descriptors.KindOf(fd), polls));
  } else if (kind == Call::kFutex &&
             (call.arguments[1] & FUTEX_PRIVATE_FLAG) == 0) {
    // In glibc, pthread_join waits on a shared futex that holds the thread's
    // id.
    wait.joins = static_cast<pid_t>(call.arguments[2]);
  }
  return wait;
}

}  // namespace drover::process
