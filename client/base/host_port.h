// Reads and writes TCP addresses of the form HOST:PORT, both those that a
// server listens on and those that a client connects to.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct addrinfo;

namespace drover {

struct HostPort {
  // Reads "HOST:PORT". An IPv6 address must be in brackets, and the port may be
  // 0. The error's message is written to follow the name of a setting.
  static absl::StatusOr<HostPort> Parse(const std::string& text);

  std::string ToString() const;
  // Whether a server that listens here can be reached only from this machine.
  bool IsLoopback() const;
  // Returns getaddrinfo's list of the addresses for a server to bind. `family`
  // is AF_INET or AF_INET6, or 0 for both.
  absl::StatusOr<std::shared_ptr<addrinfo>> AddressesToBind(
      int family = 0) const;
  bool operator==(const HostPort&) const = default;

  // A name or an IP address, without brackets.
  std::string host;
  uint16_t port = 0;
};

}  // namespace drover
