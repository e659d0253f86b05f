// Queries sockets of this network namespace through the kernel's sock_diag
// netlink interface, which needs no privilege. A socket is named by its inode.
#pragma once

#include <linux/inet_diag.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace drover::process {

// Tracks the bytes moved through TCP sockets, because /proc/PID/io does not
// count send and recv.
class TcpTraffic {
 public:
  // Whether, since the last call, data was read from one of the sockets
  // `inodes` or acknowledged by its peer. Sockets that are not TCP are ignored.
  bool Moved(const std::set<uint64_t>& inodes);

 private:
  struct Socket {
    // The query for this socket alone. Unset until it is found to be connected.
    std::optional<inet_diag_req_v2> query;
    uint64_t bytes = 0;
    uint64_t samples = 0;
  };

  std::map<uint64_t, Socket> sockets_;
};

// Returns the inode of the other end of a connected Unix socket.
std::optional<uint64_t> UnixPeer(uint64_t inode);

}  // namespace drover::process
