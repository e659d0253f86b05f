#include "server/process/progress/traffic.h"

#include <algorithm>
#include <bit>

namespace drover::process {

int64_t TcpTraffic::BytesMoved(const std::set<uint64_t>& inodes) {
  std::erase_if(sockets_, [&](const auto& entry) {
    return !inodes.contains(entry.first);
  });
  int64_t moved = 0;
  const auto update = [&](Socket& socket, const TcpSocket& tcp) {
    // The cap is far above any real count, and keeps sums from overflowing.
    constexpr uint64_t kMaxBytes = uint64_t{1} << 50;
    const uint64_t bytes = std::max(
        socket.bytes, std::min(tcp.bytes_sent + tcp.bytes_read, kMaxBytes));
    moved += static_cast<int64_t>(bytes - socket.bytes);
    socket.bytes = bytes;
    socket.tcp = tcp;
  };

  // Finding a socket by its inode takes a list of all sockets, which is slow.
  // A socket that the list lacks is probably not TCP, so it is sought only at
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
  if (!search) return moved;
  for (const TcpSocket& tcp : ListTcpSockets()) {
    const auto entry = sockets_.find(tcp.inode);
    if (entry != sockets_.end()) update(entry->second, tcp);
  }
  return moved;
}

const TcpSocket* TcpTraffic::Find(uint64_t inode) const {
  const auto entry = sockets_.find(inode);
  if (entry == sockets_.end()) return nullptr;
  const std::optional<TcpSocket>& tcp = entry->second.tcp;
  return tcp ? &*tcp : nullptr;
}

}  // namespace drover::process
