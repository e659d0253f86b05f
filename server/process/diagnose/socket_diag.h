// Queries sockets of this network namespace through the kernel's sock_diag
// netlink interface, which needs no privilege. A socket is named by its inode.
#pragma once

#include <linux/inet_diag.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace drover::process {

// A TCP socket that is connected or connecting.
struct TcpSocket {
  uint64_t inode = 0;  // It is 0 until a server accepts the connection.
  uint8_t family = 0;
  inet_diag_sockid id = {};  // Both addresses and ports.
  // The bytes that the peer has acknowledged, and those that the socket's owner
  // has read. Data that has arrived but has not been read is left out.
  uint64_t bytes_sent = 0;
  uint64_t bytes_read = 0;
  uint64_t bytes_unacknowledged = 0;
  // The time since data last went out and last came in. With no data yet, it is
  // the time since the connection was made.
  std::chrono::milliseconds since_sent{0};
  std::chrono::milliseconds since_received{0};
  bool has_sent = false;
  bool has_received = false;
};

// Lists all such sockets, which is slow on a machine that has many.
std::vector<TcpSocket> ListTcpSockets();

// Reads one socket anew, which is quick. Returns nullopt if it has closed.
std::optional<TcpSocket> Reread(const TcpSocket& socket);

// Returns the other end of a connection if that is in this network namespace.
std::optional<TcpSocket> LocalPeer(const TcpSocket& socket);

// Returns the inode of the other end of a connected Unix socket.
std::optional<uint64_t> UnixPeer(uint64_t inode);

// Returns the inode of the listener that has not yet accepted the connection of
// a Unix socket.
std::optional<uint64_t> UnixListenerAwaited(uint64_t inode);

}  // namespace drover::process
