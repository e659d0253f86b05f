#include "server/process/protocol.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace drover::process {
namespace {

constexpr size_t kMaxPassedDescriptors = 5;

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kMaxPassedDescriptors * sizeof(int))] = {};
};

}  // namespace

int Send(int socket, const Message& message, std::string_view payload,
         std::span<const int> descriptors, int flags) {
  std::array<iovec, 2> parts = {
      iovec{const_cast<Message*>(&message), sizeof message},
      iovec{const_cast<char*>(payload.data()), payload.size()}};
  msghdr header = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  ControlBuffer control;
  if (descriptors.size() > kMaxPassedDescriptors) return EINVAL;
  if (!descriptors.empty()) {
    header.msg_control = control.bytes;
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(rights), descriptors.data(),
                descriptors.size_bytes());
  }
  const ssize_t sent =
      TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL));
  return sent < 0 ? errno : 0;
}

Received Receive(int socket, std::span<char> buffer) {
  Received received;
  std::array<iovec, 2> parts = {iovec{&received.message, sizeof(Message)},
                                iovec{buffer.data(), buffer.size()}};
  ControlBuffer control;
  msghdr header = {.msg_iov = parts.data(),
                   .msg_iovlen = parts.size(),
                   .msg_control = control.bytes,
                   .msg_controllen = sizeof control.bytes};
  const ssize_t size =
      TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (size < static_cast<ssize_t>(sizeof(Message))) {
    received.error = size < 0 ? errno : EPIPE;
    return received;
  }
  received.payload = buffer.first(size - sizeof(Message));
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t i = 0; i < count; ++i) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + i * sizeof fd, sizeof fd);
      received.descriptors.emplace_back(fd);
    }
  }
  // This process had no room for some of the descriptors. They are identified
  // by their order, so the rest are useless.
  if ((header.msg_flags & MSG_CTRUNC) != 0) received.descriptors.clear();
  return received;
}

}  // namespace drover::process
