#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace drover::process {

// Who is at the other end of a socket.
struct Peer {
  // From the least likely cause of a hang to the most.
  enum class State { kListening, kConnected, kBacklogged, kConnecting };

  State state = State::kConnected;
  std::string address;  // For kListening, the socket's own.
};

// The sockets of one network namespace.
class PeerTable {
 public:
  // `folder` is a process's or thread's in /proc.
  explicit PeerTable(const std::string& folder);

  // Nothing for a socket with no named peer, such as one of a pair.
  std::optional<Peer> Find(uint64_t inode) const;

 private:
  void AddInternetSockets(std::string_view table);
  void AddUnixSockets(std::string_view table);

  std::map<uint64_t, Peer> peers_;
};

// The bytes of a sockaddr as "10.0.0.7:80", "[::1]:80" or "unix:/run/x"; else
// empty.
std::string FormatAddress(std::string_view sockaddr_bytes);

}  // namespace drover::process
