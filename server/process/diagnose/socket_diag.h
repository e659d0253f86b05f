#pragma once

#include <linux/inet_diag.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>

// What the kernel's sock_diag tells of sockets in this network namespace,
// which are named by their inodes. It needs no privilege.

namespace drover::process {

// Follows the bytes moved through TCP sockets: /proc/PID/io misses send and
// recv.
class TcpTraffic {
 public:
  // Whether the owner of `inodes` has taken in data, or a peer has acknowledged
  // some, since the last call. Sockets of other kinds are ignored.
  bool Moved(const std::set<uint64_t>& inodes);

 private:
  struct Socket {
    // Asks for this one alone. Unset while it is not known to be connected.
    std::optional<inet_diag_req_v2> query;
    uint64_t bytes = 0;
    uint64_t samples = 0;
  };

  std::map<uint64_t, Socket> sockets_;
};

// The other end of a connected Unix socket.
std::optional<uint64_t> UnixPeer(uint64_t inode);

}  // namespace drover::process
