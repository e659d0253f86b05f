#include "server/process/diagnose/peers.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/socket_diag.h"

namespace drover::process {
namespace {

std::string FormatIp(int family, const void* address, uint64_t port) {
  std::array<char, INET6_ADDRSTRLEN> buffer = {};
  inet_ntop(family, address, buffer.data(), buffer.size());
  const std::string text = buffer.data();
  constexpr std::string_view kMappedPrefix = "::ffff:";
  if (text.starts_with(kMappedPrefix) && text.find('.') != std::string::npos) {
    return absl::StrCat(text.substr(kMappedPrefix.size()), ":", port);
  }
  return family == AF_INET ? absl::StrCat(text, ":", port)
                           : absl::StrCat("[", text, "]:", port);
}

// Formats an address of /proc/net/tcp, such as "0100007F:1F90": 32-bit words in
// the machine's byte order, then a port. Returns "" if the port is 0.
std::string FormatTableAddress(std::string_view text) {
  constexpr size_t kWordDigits = 8;
  const std::vector<std::string_view> parts = Split(text, ":");
  if (parts.size() != 2 || ParseNumber(parts[1], 16) == 0) return "";
  std::array<uint32_t, 4> words = {};
  const size_t count = std::min(parts[0].size() / kWordDigits, words.size());
  for (size_t i = 0; i < count; ++i) {
    words[i] = ParseNumber(parts[0].substr(i * kWordDigits, kWordDigits), 16);
  }
  return FormatIp(count == 1 ? AF_INET : AF_INET6, words.data(),
                  ParseNumber(parts[1], 16));
}

Peer::State WhoSpokeLast(const TcpSocket& socket) {
  using enum Peer::State;
  if (!socket.has_received) return socket.has_sent ? kUnanswered : kUnused;
  if (!socket.has_sent) return kAnswered;
  // The kernel keeps these times in ticks of up to 10 ms, so a tie says
  // nothing.
  if (socket.since_sent == socket.since_received) return kConnected;
  return socket.since_sent < socket.since_received ? kUnanswered : kAnswered;
}

std::string HostOfAddress(const std::string& address) {
  return address.substr(0, address.rfind(':'));
}

}  // namespace

PeerTable::PeerTable(const std::string& folder) {
  for (const char* table : {"/net/tcp", "/net/tcp6"})
    AddInternetSockets(ReadProcFile(folder + table), /*tcp=*/true);
  for (const char* table : {"/net/udp", "/net/udp6"})
    AddInternetSockets(ReadProcFile(folder + table), /*tcp=*/false);
  AddUnixSockets(ReadProcFile(folder + "/net/unix"));
  AddTcpStatistics();
}

void PeerTable::AddInternetSockets(std::string_view table, bool tcp) {
  for (const std::string_view line : Split(table, "\n")) {
    // Columns: sl local remote state tx:rx timer retransmits uid timeout inode
    const std::vector<std::string_view> fields = Split(line);
    if (fields.size() < 10 || ParseNumber(fields[9]) == 0) continue;
    const std::string own_address = FormatTableAddress(fields[1]);
    Peer peer = {.address = FormatTableAddress(fields[2])};
    if (peer.address.empty()) {
      peer = {Peer::State::kListening, own_address};
    } else if (ParseNumber(fields[3], 16) == TCP_SYN_SENT) {
      peer.state = Peer::State::kConnecting;
    } else if (ParseNumber(fields[4], 16) > 0) {  // The send queue, tx.
      peer.state = Peer::State::kBacklogged;
    }
    if (!peer.address.empty())
      internet_[ParseNumber(fields[9])] = {tcp, own_address, peer};
  }
}

// The kernel gives these only for this process's own network namespace.
void PeerTable::AddTcpStatistics() {
  for (const TcpSocket& socket : ListTcpSockets()) {
    const auto found = internet_.find(socket.inode);
    if (found == internet_.end()) continue;
    Peer& peer = found->second.peer;
    peer.silent_for = std::min(socket.since_sent, socket.since_received);
    if (peer.state == Peer::State::kConnected)
      peer.state = WhoSpokeLast(socket);
  }
}

void PeerTable::AddUnixSockets(std::string_view table) {
  constexpr uint64_t kAcceptsConnections = 0x10000;
  for (const std::string_view line : Split(table, "\n")) {
    // Columns: slot references protocol flags type state inode path
    const std::vector<std::string_view> fields = Split(line);
    if (fields.size() == 7) unnamed_unix_.insert(ParseNumber(fields[6]));
    if (fields.size() < 8 || ParseNumber(fields[6]) == 0) continue;
    const bool listening =
        (ParseNumber(fields[3], 16) & kAcceptsConnections) != 0;
    unix_[ParseNumber(fields[6])] = {
        listening ? Peer::State::kListening : Peer::State::kConnected,
        "unix:" + std::string(line.substr(fields[7].data() - line.data()))};
  }
}

std::optional<Peer> PeerTable::Find(uint64_t inode) const {
  if (const auto found = internet_.find(inode); found != internet_.end()) {
    Peer peer = found->second.peer;
    if (peer.state != Peer::State::kListening)
      peer.other_end = FindOtherEnd(found->second);
    return peer;
  }
  // Only the server's end of a Unix connection has a name.
  auto named = unix_.find(inode);
  if (named != unix_.end() && named->second.state == Peer::State::kListening)
    return named->second;
  std::optional<uint64_t> other_end = UnixPeer(inode);
  if (!other_end) other_end = UnixListenerAwaited(inode);
  if (named == unix_.end()) named = unix_.find(other_end.value_or(0));
  if (named == unix_.end()) return std::nullopt;
  return Peer{.address = named->second.address,
              .other_end = other_end.value_or(0)};
}

uint64_t PeerTable::FindOtherEnd(const InternetSocket& socket) const {
  const std::string& address = socket.peer.address;
  const std::string port = address.substr(address.rfind(':'));
  const bool on_this_machine =
      address.starts_with("127.") ||
      HostOfAddress(address) == HostOfAddress(socket.own_address);
  uint64_t listener = 0;
  for (const auto& [inode, other] : internet_) {
    if (other.tcp != socket.tcp || !other.own_address.ends_with(port)) continue;
    if (other.peer.state != Peer::State::kListening) {
      if (other.own_address == address &&
          other.peer.address == socket.own_address)
        return inode;
    } else if (other.own_address == address ||
               (on_this_machine && (other.own_address.starts_with("0.0.0.0:") ||
                                    other.own_address.starts_with("[::]:")))) {
      listener = inode;
    }
  }
  return listener;
}

uint64_t PeerTable::FindListener(const std::string& address) const {
  for (const auto& [inode, socket] : unix_) {
    if (socket.state == Peer::State::kListening && socket.address == address)
      return inode;
  }
  return 0;
}

std::string FormatAddress(std::string_view sockaddr_bytes) {
  sockaddr_storage storage = {};
  sockaddr_bytes.copy(reinterpret_cast<char*>(&storage), sizeof storage - 1);
  if (storage.ss_family == AF_INET) {
    const auto* address = reinterpret_cast<const sockaddr_in*>(&storage);
    return FormatIp(AF_INET, &address->sin_addr, ntohs(address->sin_port));
  }
  if (storage.ss_family == AF_INET6) {
    const auto* address = reinterpret_cast<const sockaddr_in6*>(&storage);
    return FormatIp(AF_INET6, &address->sin6_addr, ntohs(address->sin6_port));
  }
  if (storage.ss_family != AF_UNIX) return "";
  const char* path =
      reinterpret_cast<const char*>(&storage) + offsetof(sockaddr_un, sun_path);
  return path[0] == '\0' ? absl::StrCat("unix:@", path + 1)
                         : absl::StrCat("unix:", path);
}

}  // namespace drover::process
