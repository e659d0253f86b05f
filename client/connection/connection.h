// Connects to a server over gRPC, with TLS and a token if they are given.
// Clients and workers both use it.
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

// Turns off Abseil's deadlock detection. Debian's build has it on, so that
// every lock, gRPC's too, takes one lock of the whole process. The setting is
// global, so a program may call this but a library should not.
void SkipLockOrderChecks();

// Fills in the empty fields from the environment, and expands a leading ~ in
// the paths.
Credentials WithEnvironment(Credentials credentials);

// Keeps a gRPC channel to one of a server's addresses, and moves to another
// address when that one fails. It is thread-safe, and copies share the channel.
class Connection {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Choice {
    std::shared_ptr<grpc::Channel> channel;
    // If this is false, every address has failed, and a call on `channel`
    // returns the reason.
    bool connected = false;
  };

  // Reads the credentials' files, but does not connect yet. Bad credentials are
  // INVALID_ARGUMENT.
  static absl::StatusOr<Connection> Prepare(const Address& address,
                                            const Credentials& credentials);
  // Connections that share a resolver take its addresses in turn.
  static absl::StatusOr<Connection> Prepare(std::shared_ptr<Resolver> resolver,
                                            const Credentials& credentials);

  // Returns the connected gRPC channel. If there is none, it tries the
  // addresses, starting each a little after the one before, until one answers
  // or all have failed. The errors are CANCELLED and DEADLINE_EXCEEDED.
  absl::StatusOr<Choice> Choose(const std::stop_token& stop,
                                TimePoint deadline = TimePoint::max()) const;
  // Waits for a connection, and returns false if there is none by `deadline`.
  // Unlike Choose, it keeps trying addresses that have failed.
  bool AwaitConnected(TimePoint deadline) const;
  // Drops a TCP channel on which a call has returned UNAVAILABLE. The next call
  // connects again, and may reach another replica through another address or a
  // load balancer.
  void Abandon(const std::shared_ptr<grpc::Channel>& channel) const;

  size_t address_count() const;
  // The value of the authorization header for every call. It is empty if there
  // is no token.
  const std::string& authorization() const { return authorization_; }

 private:
  class State;

  Connection(std::shared_ptr<State> state, std::string authorization)
      : state_(std::move(state)), authorization_(std::move(authorization)) {}

  std::shared_ptr<State> state_;
  std::string authorization_;
};

}  // namespace drover::client
