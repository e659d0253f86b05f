// A server's address, as users write it and as gRPC wants it.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace drover::client {

struct Address {
  enum class Kind { kUnix, kLoopback, kRemote };

  // Reads "unix:PATH", "unix:///PATH" or "HOST:PORT".
  static absl::StatusOr<Address> Parse(const std::string& text);

  Kind kind = Kind::kUnix;
  std::string text;
  // The same as a gRPC target URI.
  std::string target;
  // Of HOST:PORT. The host has no brackets.
  std::string host;
  int port = 0;
};

}  // namespace drover::client
