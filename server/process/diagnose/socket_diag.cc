#include "server/process/diagnose/socket_diag.h"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "client/base/descriptor.h"

namespace drover::process {
namespace {

// Copies the start of `bytes` into a struct. Fields that an older kernel does
// not send are zero.
template <typename T>
T LoadStruct(std::string_view bytes) {
  T value = {};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// Returns what follows the first `size` bytes and their alignment padding.
std::string_view Skip(std::string_view bytes, size_t size) {
  // Check first, because NLMSG_ALIGN wraps a size near 2^32 around to 0.
  if (size >= bytes.size()) return {};
  return bytes.substr(std::min<size_t>(NLMSG_ALIGN(size), bytes.size()));
}

// Returns the value of an attribute that follows a reply's Header, or an empty
// view if it is missing.
template <typename Header>
std::string_view Attribute(std::string_view reply, int type) {
  for (std::string_view rest = Skip(reply, sizeof(Header)); !rest.empty();) {
    const auto attribute = LoadStruct<nlattr>(rest);
    if (attribute.nla_len < sizeof attribute) break;
    if (attribute.nla_type == type) {
      return Skip(rest.substr(0, attribute.nla_len), sizeof attribute);
    }
    rest = Skip(rest, attribute.nla_len);
  }
  return {};
}

// A sock_diag socket, which is opened at the first query.
class Netlink {
 public:
  // Calls `on_reply` for each socket found. `flags` is 0 or NLM_F_DUMP.
  template <typename Request, typename OnReply>
  void Query(const Request& request, uint16_t flags, OnReply on_reply) {
    if (!socket_.valid()) {
      // The kernel answers within these calls, so there is no need to wait.
      socket_ = Descriptor(socket(AF_NETLINK,
                                  SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
                                  NETLINK_SOCK_DIAG));
    }
    const struct {
      nlmsghdr header;
      Request request;
    } message = {{.nlmsg_len = sizeof message,
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | flags)},
                 request};
    if (send(socket_.get(), &message, sizeof message, 0) < 0) return;
    std::array<char, 32 << 10> buffer;
    do {
      const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
      if (size <= 0) return;
      for (std::string_view rest(buffer.data(), size); !rest.empty();) {
        const auto header = LoadStruct<nlmsghdr>(rest);
        if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
            header.nlmsg_len < sizeof header)
          return;  // Done, or an error.
        on_reply(Skip(rest.substr(0, header.nlmsg_len), sizeof header));
        rest = Skip(rest, header.nlmsg_len);
      }
    } while (flags == NLM_F_DUMP);
  }

 private:
  Descriptor socket_;
};

inet_diag_req_v2 TcpQuery(uint8_t family, const inet_diag_sockid& id = {}) {
  // ESTABLISHED, SYN_SENT, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT.
  constexpr uint32_t kOpenStates = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8;
  return {.sdiag_family = family,
          .sdiag_protocol = IPPROTO_TCP,
          .idiag_ext = 1 << (INET_DIAG_INFO - 1),
          .idiag_states = kOpenStates,
          .id = id};
}

// Returns the bytes that a socket has sent and read. Data that has arrived but
// has not been read is left out, as it shows no progress by the socket's owner.
uint64_t BytesMoved(std::string_view reply) {
  const auto info =
      LoadStruct<tcp_info>(Attribute<inet_diag_msg>(reply, INET_DIAG_INFO));
  const uint64_t unread = LoadStruct<inet_diag_msg>(reply).idiag_rqueue;
  const uint64_t sent =
      std::max<uint64_t>(info.tcpi_bytes_acked, 1) - 1;  // Omits the SYN.
  return sent + std::max<uint64_t>(info.tcpi_bytes_received, unread) - unread;
}

}  // namespace

bool TcpTraffic::Moved(const std::set<uint64_t>& inodes) {
  std::erase_if(sockets_, [&](const auto& entry) {
    return !inodes.contains(entry.first);
  });
  bool moved = false;
  const auto on_reply = [&](std::string_view reply) {
    const auto header = LoadStruct<inet_diag_msg>(reply);
    const auto entry = sockets_.find(header.idiag_inode);
    if (entry == sockets_.end()) return;
    Socket& socket = entry->second;
    const uint64_t bytes = BytesMoved(reply);
    moved = moved || bytes > socket.bytes;
    socket.bytes = std::max(socket.bytes, bytes);
    socket.query = TcpQuery(header.idiag_family, header.id);
  };

  // Finding a socket by its inode takes a dump of all sockets, which is slow.
  // A socket that a dump lacks is probably not TCP, so it is sought only at
  // samples 1, 2, 4, 8 and every 16th.
  constexpr uint64_t kMaxSearchInterval = 16;
  Netlink netlink;
  bool search = false;
  for (const uint64_t inode : inodes) {
    Socket& socket = sockets_[inode];
    ++socket.samples;
    if (socket.query) {
      netlink.Query(*socket.query, 0, on_reply);
    } else if (std::has_single_bit(socket.samples) ||
               socket.samples % kMaxSearchInterval == 0) {
      search = true;
    }
  }
  if (search) {
    netlink.Query(TcpQuery(AF_INET), NLM_F_DUMP, on_reply);
    netlink.Query(TcpQuery(AF_INET6), NLM_F_DUMP, on_reply);
  }
  return moved;
}

std::optional<uint64_t> UnixPeer(uint64_t inode) {
  const unix_diag_req query = {
      .sdiag_family = AF_UNIX,
      .udiag_ino = static_cast<uint32_t>(inode),
      .udiag_show = UDIAG_SHOW_PEER,
      .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  std::optional<uint64_t> peer;
  Netlink().Query(query, 0, [&peer](std::string_view reply) {
    const auto found =
        LoadStruct<uint32_t>(Attribute<unix_diag_msg>(reply, UNIX_DIAG_PEER));
    if (found != 0) peer = found;
  });
  return peer;
}

}  // namespace drover::process
