// Counts the bytes that go through TCP sockets, because /proc/PID/io does not
// count send and recv.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "server/process/diagnose/socket_diag.h"

namespace drover::process {

class TcpTraffic {
 public:
  // Returns the bytes that were read from the sockets `inodes`, or acknowledged
  // by their peers, since the last call. Sockets that are not TCP are ignored.
  int64_t BytesMoved(const std::set<uint64_t>& inodes);

  // Returns a socket as of the last call, or null if it is not known to be TCP.
  const TcpSocket* Find(uint64_t inode) const;

 private:
  struct Socket {
    std::optional<TcpSocket> tcp;
    uint64_t bytes = 0;
    uint64_t samples = 0;
  };

  std::map<uint64_t, Socket> sockets_;
};

}  // namespace drover::process
