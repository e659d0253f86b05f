#include "server/process/progress/traffic.h"

#include <algorithm>
#include <bit>

namespace drover::process {

int64_t BytesGained(uint64_t before, uint64_t after) {
  // The cap is far above any real count, and keeps sums from overflowing.
  constexpr uint64_t kMaxBytes = uint64_t{1} << 45;
  return static_cast<int64_t>(
      std::min(after - std::min(before, after), kMaxBytes));
}

void TcpTraffic::Measure(const std::set<uint64_t>& inodes, Activity& activity) {
  std::erase_if(sockets_, [&](const auto& entry) {
    return !inodes.contains(entry.first);
  });
  const auto update = [&](Socket& socket, const TcpSocket& now) {
    // What a new socket has already sent is left out. Otherwise a loop that
    // sends one request after another to a silent server would be progress.
    const TcpSocket before =
        socket.tcp.value_or(TcpSocket{.bytes_sent = now.bytes_sent});
    activity.tcp_sent += BytesGained(before.bytes_sent, now.bytes_sent);
    activity.tcp_read += BytesGained(before.bytes_read, now.bytes_read);
    socket.tcp = now;
  };

  // Finding a socket by its inode takes a list of all sockets, which is slow.
  // A socket that the list lacks is probably listening, so it is sought only at
  // samples 1, 2, 4, 8 and every 16th.
  constexpr uint64_t kMaxSearchInterval = 16;
  bool search = false;
  for (const uint64_t inode : inodes) {
    Socket& socket = sockets_[inode];
    ++socket.samples;
    if (socket.tcp) {
      if (const auto tcp = Reread(*socket.tcp)) update(socket, *tcp);
    } else if (std::has_single_bit(socket.samples) ||
               socket.samples % kMaxSearchInterval == 0) {
      search = true;
    }
  }
  if (!search) return;
  for (const TcpSocket& tcp : ListTcpSockets()) {
    const auto entry = sockets_.find(tcp.inode);
    if (entry != sockets_.end()) update(entry->second, tcp);
  }
}

std::vector<TcpSocket> TcpTraffic::sockets() const {
  std::vector<TcpSocket> found;
  for (const auto& [inode, socket] : sockets_) {
    if (socket.tcp) found.push_back(*socket.tcp);
  }
  return found;
}

}  // namespace drover::process
