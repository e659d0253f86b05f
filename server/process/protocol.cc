#include "server/process/protocol.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace drover::process {
namespace {

// The size of a Message in version 1. No version sends less.
constexpr ssize_t kShortestMessageBytes = 48;
static_assert(offsetof(Message, record) + 4 == kShortestMessageBytes);

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kPassedKinds * sizeof(int))] = {};
};

}  // namespace

int Send(int socket, Message message,
         std::initializer_list<std::pair<Passed, int>> descriptors,
         std::string_view payload) {
  message.version = kProtocolVersion;
  std::array<int, kPassedKinds> valid = {};
  size_t count = 0;
  for (const auto& [kind, fd] : descriptors) {
    if (fd < 0) continue;
    message.passed |= 1U << static_cast<unsigned>(kind);
    valid.at(count++) = fd;
  }
  std::array<iovec, 2> parts = {
      iovec{&message, sizeof message},
      iovec{const_cast<char*>(payload.data()), payload.size()}};
  msghdr header = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  ControlBuffer control;
  if (count > 0) {
    header.msg_control = control.bytes;
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    std::memcpy(CMSG_DATA(rights), valid.data(), count * sizeof(int));
  }
  const ssize_t sent =
      TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL));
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
  if (size < 0) return {.error = errno == EAGAIN ? EAGAIN : EPIPE};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    const size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    size_t kind = 0;
    for (size_t i = 0; i < count; ++i) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + i * sizeof fd, sizeof fd);
      Descriptor owned(fd);
      while (kind < kPassedKinds && (received.message.passed >> kind & 1U) == 0)
        ++kind;
      if (kind < kPassedKinds)
        received.descriptors.at(kind++) = std::move(owned);
    }
  }
  if (size < kShortestMessageBytes) return {.error = EPIPE};
  received.payload =
      buffer.first(std::max<size_t>(size, sizeof(Message)) - sizeof(Message));
  received.lacks_descriptors = (header.msg_flags & MSG_CTRUNC) != 0;
  if (received.lacks_descriptors) received.descriptors = {};
  return received;
}

Received ReceiveWithin(int socket, int milliseconds) {
  pollfd event = {socket, POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&event, 1, milliseconds)) == 0)
    return {.error = ETIMEDOUT};
  return Receive(socket);
}

std::pair<Descriptor, Descriptor> NewSocketPair() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Descriptor MemoryFile(const char* name, std::string_view bytes) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC));
  for (size_t done = 0; file.valid() && done < bytes.size();) {
    const ssize_t size = pwrite(file.get(), &bytes[done], bytes.size() - done,
                                static_cast<off_t>(done));
    if (size < 0) return {};
    done += size;
  }
  return file;
}

std::string ReadWhole(const Descriptor& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  const ssize_t size = pread(file.get(), bytes.data(), bytes.size(), 0);
  return std::cmp_equal(size, bytes.size()) ? bytes : "";
}

}  // namespace drover::process
