#include "server/process/diagnose/socket_diag.h"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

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

// Calls `on_reply` for each socket found. `flags` is 0 or NLM_F_DUMP.
template <typename Request, typename OnReply>
void Query(const Request& request, uint16_t flags, OnReply on_reply) {
  // The kernel answers within these calls, so there is no need to wait.
  const Descriptor netlink(socket(AF_NETLINK,
                                  SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
                                  NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    Request request;
  } message = {{.nlmsg_len = sizeof message,
                .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | flags)},
               request};
  if (send(netlink.get(), &message, sizeof message, 0) < 0) return;
  std::array<char, 32 << 10> buffer;
  do {
    const ssize_t size = recv(netlink.get(), buffer.data(), buffer.size(), 0);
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

inet_diag_req_v2 TcpQuery(uint8_t family, const inet_diag_sockid& id = {}) {
  // The bits are ESTABLISHED, SYN_SENT, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT.
  constexpr uint32_t kOpenStates = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8;
  return {.sdiag_family = family,
          .sdiag_protocol = IPPROTO_TCP,
          .idiag_ext = 1 << (INET_DIAG_INFO - 1),
          .idiag_states = kOpenStates,
          .id = id};
}

TcpSocket ParseTcpSocket(std::string_view reply) {
  const auto header = LoadStruct<inet_diag_msg>(reply);
  const auto info =
      LoadStruct<tcp_info>(Attribute<inet_diag_msg>(reply, INET_DIAG_INFO));
  const uint64_t unread = header.idiag_rqueue;
  return {.inode = header.idiag_inode,
          .family = header.idiag_family,
          .id = header.id,
          // The kernel counts the SYN as one byte.
          .bytes_sent = std::max<uint64_t>(info.tcpi_bytes_acked, 1) - 1,
          .bytes_read =
              std::max<uint64_t>(info.tcpi_bytes_received, unread) - unread,
          .bytes_unacknowledged = header.idiag_wqueue,
          .since_sent = std::chrono::milliseconds(info.tcpi_last_data_sent),
          .since_received = std::chrono::milliseconds(info.tcpi_last_data_recv),
          .has_sent = info.tcpi_data_segs_out > 0,
          .has_received = info.tcpi_bytes_received > 0};
}

std::optional<TcpSocket> FindTcpSocket(uint8_t family,
                                       const inet_diag_sockid& id) {
  std::optional<TcpSocket> found;
  Query(TcpQuery(family, id), 0,
        [&](std::string_view reply) { found = ParseTcpSocket(reply); });
  // With no such connection, the kernel answers with a listener on the port.
  if (found && found->id.idiag_dport != id.idiag_dport) return std::nullopt;
  return found;
}

}  // namespace

std::vector<TcpSocket> ListTcpSockets() {
  std::vector<TcpSocket> sockets;
  for (const uint8_t family : {AF_INET, AF_INET6}) {
    Query(TcpQuery(family), NLM_F_DUMP, [&](std::string_view reply) {
      sockets.push_back(ParseTcpSocket(reply));
    });
  }
  return sockets;
}

std::optional<TcpSocket> Reread(const TcpSocket& socket) {
  return FindTcpSocket(socket.family, socket.id);
}

std::optional<TcpSocket> LocalPeer(const TcpSocket& socket) {
  inet_diag_sockid id = socket.id;
  std::swap(id.idiag_sport, id.idiag_dport);
  std::swap(id.idiag_src, id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);
  return FindTcpSocket(socket.family, id);
}

std::optional<uint64_t> UnixPeer(uint64_t inode) {
  const unix_diag_req query = {
      .sdiag_family = AF_UNIX,
      .udiag_ino = static_cast<uint32_t>(inode),
      .udiag_show = UDIAG_SHOW_PEER,
      .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  std::optional<uint64_t> peer;
  Query(query, 0, [&peer](std::string_view reply) {
    const auto found =
        LoadStruct<uint32_t>(Attribute<unix_diag_msg>(reply, UNIX_DIAG_PEER));
    if (found != 0) peer = found;
  });
  return peer;
}

std::optional<uint64_t> UnixListenerAwaited(uint64_t inode) {
  constexpr uint32_t kListenState = 1 << 10;
  // ICONS are a listener's incoming connections that it has not accepted.
  const unix_diag_req query = {.sdiag_family = AF_UNIX,
                               .udiag_states = kListenState,
                               .udiag_show = UDIAG_SHOW_ICONS};
  std::optional<uint64_t> listener;
  Query(query, NLM_F_DUMP, [&](std::string_view reply) {
    for (std::string_view clients =
             Attribute<unix_diag_msg>(reply, UNIX_DIAG_ICONS);
         !clients.empty(); clients = Skip(clients, sizeof(uint32_t))) {
      if (LoadStruct<uint32_t>(clients) == inode)
        listener = LoadStruct<unix_diag_msg>(reply).udiag_ino;
    }
  });
  return listener;
}

}  // namespace drover::process
