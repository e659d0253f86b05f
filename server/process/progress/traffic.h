// Counts the bytes that go through TCP sockets, because /proc/PID/io does not
// count send and recv.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/process/diagnose/socket_diag.h"
#include "server/process/progress/activity.h"

namespace drover::process {

class TcpTraffic {
 public:
  // Adds to `activity` the bytes that were read from the sockets `inodes`, and
  // those that their peers acknowledged, since the last call.
  void Measure(const std::set<uint64_t>& inodes, Activity& activity);

  // Returns the sockets that were connected or connecting at the last call.
  std::vector<TcpSocket> sockets() const;

 private:
  struct Socket {
    std::optional<TcpSocket> tcp;
    uint64_t samples = 0;
  };

  std::map<uint64_t, Socket> sockets_;
};

// Returns by how much a socket's counter has grown.
int64_t BytesGained(uint64_t before, uint64_t after);

}  // namespace drover::process
