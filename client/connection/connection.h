// A gRPC channel to a server, as clients and workers alike need it.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/connection/address.h"
#include "drover/credentials.h"

namespace grpc {
class Channel;
}

namespace drover::client {

// How long one attempt to connect may take.
inline constexpr std::chrono::milliseconds kConnectTimeout{10'000};

// Debian's Abseil checks the order of all locks, gRPC's too, under one lock of
// the whole process. For a program to call, not a library.
void SkipLockOrderChecks();

// Fills in what is empty from the environment, and replaces a path's leading ~.
Credentials WithEnvironment(Credentials credentials);

struct Connection {
  // Reads the credentials' files, and does not yet connect. INVALID_ARGUMENT
  // says what is wrong with them.
  static absl::StatusOr<Connection> Prepare(const Address& address,
                                            const Credentials& credentials);

  std::shared_ptr<grpc::Channel> channel;
  // The header for every call, or empty for none.
  std::string authorization;
};

}  // namespace drover::client
