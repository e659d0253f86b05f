// The part of a Client that retries calls while the server is away, and makes
// the request ids that keep a repeated Schedule safe.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "client/base/status_macros.h"
#include "client/connection/address.h"
#include "client/transport.h"
#include "drover/client.h"

namespace drover::client {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// Returns when a timeout that starts now ends. A timeout of 100 years or more
// gives no deadline.
Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout);

// Returns 100 random bits, as letters and digits.
std::string RandomName();

// The state that the copies of a Client share. It is thread-safe.
class Session {
 public:
  enum class Lifetime {
    kBrief,
    // A wait or a stream. It may live through many outages, and the client's
    // patience starts afresh for each.
    kLong,
  };

  Session(Address address, ClientOptions options, const Connection& connection);

  const Address& address() const { return address_; }
  bool is_local() const { return address_.kind == Address::Kind::kUnix; }
  const Transport& transport() const { return transport_; }

  // Returns a unique id. The ids rise, so that they stay close together in the
  // server's index.
  std::string NextRequestId();

  // Repeats `call` until it returns anything but UNAVAILABLE. It gives up when
  // an outage outlasts ClientOptions::patience (UNAVAILABLE), when `deadline`
  // passes (DEADLINE_EXCEEDED) or when `stop` is requested (CANCELLED).
  absl::Status Retry(Lifetime lifetime, const std::stop_token& stop,
                     const std::function<absl::Status()>& call,
                     Deadline deadline = {}) const;

  // Waits until there is a connection. It gives up as Retry does.
  absl::Status AwaitServer(const std::stop_token& stop) const;

  // Makes a unary RPC with retries, so the RPC must be safe to repeat.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(UnaryRpc<Request, Response> rpc,
                                const Request& request,
                                const std::stop_token& stop) const {
    absl::StatusOr<Response> response;
    DROVER_RETURN_IF_ERROR(Retry(Lifetime::kBrief, stop, [&] {
      response = transport_.Call(rpc, request, stop);
      return response.status();
    }));
    return response;
  }

 private:
  const Address address_;
  const ClientOptions options_;
  const Transport transport_;
  const std::string request_prefix_ = RandomName();
  std::atomic<uint64_t> requests_ = 0;
};

}  // namespace drover::client
