// Finds what is at the other end of a socket, from the tables in /proc/net and
// the kernel's TCP statistics.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace drover::process {

struct Peer {
  // In order from the least likely cause of a hang to the most likely.
  enum class State {
    kListening,
    kAnswered,    // The peer spoke last.
    kConnected,   // Who spoke last is not known, as with UDP.
    kUnused,      // Neither end has spoken. The peer may owe a greeting.
    kUnanswered,  // This end spoke last.
    kBacklogged,  // The peer has not taken the data that was sent.
    kConnecting,
  };

  State state = State::kConnected;
  std::string address;  // For kListening, the socket's own address.
  // The time since a TCP connection last carried data.
  std::chrono::milliseconds silent_for{0};
  // The inode of the peer's socket if that is on this machine, or of its
  // listener if it has not accepted the connection. Otherwise it is 0.
  uint64_t other_end = 0;

  bool connected() const {
    return state != State::kListening && state != State::kConnecting;
  }
};

// The sockets of one network namespace.
class PeerTable {
 public:
  // Reads the tables under `folder`, a process's or thread's folder in /proc.
  explicit PeerTable(const std::string& folder);

  bool Has(uint64_t inode) const {
    return internet_.contains(inode) || unix_.contains(inode) ||
           unnamed_unix_.contains(inode);
  }

  // Returns nullopt if the socket has no named peer, as with socketpair().
  std::optional<Peer> Find(uint64_t inode) const;

  // Returns the inode of the Unix socket that listens at `address`, or 0.
  uint64_t FindListener(const std::string& address) const;

 private:
  struct InternetSocket {
    bool tcp = false;
    std::string own_address;
    Peer peer;
  };

  void AddInternetSockets(std::string_view table, bool tcp);
  void AddUnixSockets(std::string_view table);
  void AddTcpStatistics();
  uint64_t FindOtherEnd(const InternetSocket& socket) const;

  std::map<uint64_t, InternetSocket> internet_;
  std::map<uint64_t, Peer> unix_;
  std::set<uint64_t> unnamed_unix_;
};

// Formats the bytes of a sockaddr as "10.0.0.7:80", "[::1]:80" or
// "unix:/run/x". Returns an empty string for other families.
std::string FormatAddress(std::string_view sockaddr_bytes);

}  // namespace drover::process
