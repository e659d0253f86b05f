#include "client/cli/input/shared_input.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "client/cli/input/standard_input.h"
#include "client/session.h"

namespace drover::cli {
namespace {

// Any process on the machine can connect. At this limit, a new connection
// replaces the oldest one that has not sent the secret.
constexpr size_t kMaxConnections = 16;

int BytesWaiting() {
  int bytes = 0;
  ioctl(STDIN_FILENO, FIONREAD, &bytes);
  return bytes;
}

bool SendAnswer(int connection, v1::Result::InputUse use, bool with_input) {
  char byte = static_cast<char>(use);
  iovec part{&byte, 1};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (with_input) {
    const int input = STDIN_FILENO;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof input);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &input, sizeof input);
  }
  return sendmsg(connection, &message, MSG_NOSIGNAL) == 1;
}

}  // namespace

SharedInput::SharedInput(std::string secret)
    : secret_(std::move(secret)),
      socket_name_("drover-input-" + client::RandomName()),
      start_(PositionOfStandardInput()),
      listener_(
          socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      stop_eventfd_(eventfd(0, EFD_CLOEXEC)) {}

absl::Status SharedInput::Listen() {
  sockaddr_un address{.sun_family = AF_UNIX};
  // The leading NUL in `sun_path` makes the socket abstract.
  const size_t length =
      socket_name_.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  if (!stop_eventfd_.valid() ||
      bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + length) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot offer standard input to the job");
  }
  thread_ = std::jthread(std::bind_front(&SharedInput::Serve, this));
  return absl::OkStatus();
}

void SharedInput::Serve(const std::stop_token& stop) {
  const std::stop_callback waker(
      stop, [&] { eventfd_write(stop_eventfd_.get(), 1); });
  struct Connection {
    Descriptor socket;
    bool authenticated = false;
  };
  std::vector<Connection> connections;
  while (true) {
    std::vector<pollfd> events = {{stop_eventfd_.get(), POLLIN},
                                  {listener_.get(), POLLIN}};
    for (const Connection& each : connections)
      events.push_back({each.socket.get(), POLLIN});
    if (poll(events.data(), events.size(), -1) <= 0) continue;
    if (events[0].revents != 0) return;
    for (size_t i = 0; i < connections.size(); ++i) {
      Connection& each = connections[i];
      if (events[i + 2].revents != 0 &&
          !Answer(each.socket.get(), std::exchange(each.authenticated, true))) {
        each.socket = Descriptor();
      }
    }
    if (events[1].revents != 0) {
      const auto unauthenticated =
          std::ranges::find(connections, false, &Connection::authenticated);
      if (connections.size() >= kMaxConnections &&
          unauthenticated != connections.end())
        connections.erase(unauthenticated);
      connections.push_back({Descriptor(accept4(
          listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))});
    }
    std::erase_if(connections,
                  [](const Connection& each) { return !each.socket.valid(); });
  }
}

bool SharedInput::Answer(int connection, bool authenticated) {
  std::array<char, 256> message;
  const ssize_t size = recv(connection, message.data(), message.size(), 0);
  if (size <= 0) return false;
  if (authenticated)
    return SendAnswer(connection, UseSoFar(), /*with_input=*/false);
  if (std::string_view(message.data(), size) != secret_) return false;
  const v1::Result::InputUse use = PrepareForAttempt();
  return SendAnswer(connection, use, /*with_input=*/use != v1::Result::SPENT);
}

v1::Result::InputUse SharedInput::PrepareForAttempt() {
  const v1::Result::InputUse use = UseSoFar();
  const MutexLock lock(mutex_);
  if (start_) {
    lseek(STDIN_FILENO, *start_, SEEK_SET);
  } else if (!taken_) {
    bytes_at_handover_ = BytesWaiting();
    read_events_ = Descriptor(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    // If the input cannot be watched, assume that it has been read.
    was_read_ = inotify_add_watch(read_events_.get(), "/proc/self/fd/0",
                                  IN_ACCESS | IN_ONESHOT) < 0;
  }
  taken_ = true;
  return use;
}

v1::Result::InputUse SharedInput::UseSoFar() {
  const MutexLock lock(mutex_);
  if (taken_ && !was_read_) {
    pollfd read{.fd = read_events_.get(), .events = POLLIN};
    // The count of bytes is checked too, because older kernels do not report a
    // splice to inotify.
    was_read_ =
        start_ ? PositionOfStandardInput() != start_
               : poll(&read, 1, 0) != 0 || BytesWaiting() < bytes_at_handover_;
  }
  if (!was_read_) return v1::Result::INPUT_USE_UNSPECIFIED;
  return start_ ? v1::Result::REPLAYABLE : v1::Result::SPENT;
}

}  // namespace drover::cli
