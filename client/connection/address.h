// Parses the address of a server to connect to, and converts it for gRPC.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace drover::client {

struct Address {
  enum class Kind { kUnix, kLoopback, kRemote };

  // Reads "unix:PATH", "unix:///PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(const std::string& text);

  Kind kind = Kind::kUnix;
  // The address as the user wrote it.
  std::string text;
  // The address as a gRPC target URI.
  std::string target;
  // These are set only for HOST:PORT. The host has no brackets.
  std::string host;
  int port = 0;
};

}  // namespace drover::client
