// A gRPC channel to one of a server's addresses, as clients and workers alike
// need it.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/connection/address.h"
#include "client/connection/resolver.h"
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

// Thread-safe. Copies share the channel.
class Connection {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Choice {
    std::shared_ptr<grpc::Channel> channel;
    // If not, every address has failed, and a call on the channel says why.
    bool connected = false;
  };

  // Reads the credentials' files, and does not yet connect. INVALID_ARGUMENT
  // says what is wrong with them.
  static absl::StatusOr<Connection> Prepare(const Address& address,
                                            const Credentials& credentials);
  // Connections that share a resolver take its addresses in turn.
  static absl::StatusOr<Connection> Prepare(std::shared_ptr<Resolver> resolver,
                                            const Credentials& credentials);

  // Gives the channel that is connected. Without one it tries the addresses,
  // each with a head start on the next, until one answers or all have failed.
  // The errors are CANCELLED and DEADLINE_EXCEEDED.
  absl::StatusOr<Choice> Choose(const std::stop_token& stop,
                                TimePoint deadline = TimePoint::max()) const;
  // Whether there is a connection by then. Addresses that fail are tried again.
  bool AwaitConnected(TimePoint deadline) const;
  // For when a call on it has given UNAVAILABLE. The next one connects anew, so
  // that another address, or a load balancer, may lead to another replica.
  void Abandon(const std::shared_ptr<grpc::Channel>& channel) const;

  size_t address_count() const;
  // The header for every call, or empty for none.
  const std::string& authorization() const;

 private:
  class State;

  explicit Connection(std::shared_ptr<State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace drover::client
