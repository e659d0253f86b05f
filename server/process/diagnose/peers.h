// Finds the address at the other end of a socket, from the tables in /proc/net.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace drover::process {

struct Peer {
  // In order from the least likely cause of a hang to the most likely.
  // kBacklogged means that the peer has not taken the data that was sent.
  enum class State { kListening, kConnected, kBacklogged, kConnecting };

  State state = State::kConnected;
  std::string address;  // For kListening, the socket's own address.
};

// The sockets of one network namespace.
class PeerTable {
 public:
  // Reads the tables under `folder`, a process's or thread's folder in /proc.
  explicit PeerTable(const std::string& folder);

  // Returns nullopt if the socket has no named peer, as with socketpair().
  std::optional<Peer> Find(uint64_t inode) const;

 private:
  void AddInternetSockets(std::string_view table);
  void AddUnixSockets(std::string_view table);

  std::map<uint64_t, Peer> peers_;
};

// Formats the bytes of a sockaddr as "10.0.0.7:80", "[::1]:80" or
// "unix:/run/x". Returns an empty string for other families.
std::string FormatAddress(std::string_view sockaddr_bytes);

}  // namespace drover::process
