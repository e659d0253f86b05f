// Reads and writes TCP addresses of the form HOST:PORT, both those that a
// server listens on and those that a client connects to.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace drover {

struct HostPort {
  // Reads "HOST:PORT". An IPv6 address must be in brackets, and the port may be
  // 0. The error's message is written to follow the name of a setting.
  static absl::StatusOr<HostPort> Parse(const std::string& text);

  std::string ToString() const;
  // Whether a server that listens here can be reached only from this machine.
  bool IsLoopback() const;
  bool operator==(const HostPort&) const = default;

  // A name or an IP address, without brackets.
  std::string host;
  uint16_t port = 0;
};

}  // namespace drover
