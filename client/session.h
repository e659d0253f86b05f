// What outlasts any one connection to a server: retries and request ids.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "client/connection/address.h"
#include "client/transport.h"
#include "drover/client.h"

namespace drover::client {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// When a timeout that starts now ends. One of over a century never does.
Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout);

// 100 random bits, as letters and digits.
std::string RandomName();

// Thread-safe.
class Session {
 public:
  enum class Lifetime {
    kBrief,
    // A wait or a stream, which may live through many separate outages.
    kLong,
  };

  Session(Address address, ClientOptions options, const Connection& connection);

  const Address& address() const { return address_; }
  const Transport& transport() const { return transport_; }

  // Unique, and in rising order, which keeps the server's index of them local.
  std::string NextRequestId();

  // Calls `call` until it gives anything but UNAVAILABLE, or an outage
  // outlasts the client's patience (UNAVAILABLE), `deadline`
  // (DEADLINE_EXCEEDED) or `stop` (CANCELLED).
  absl::Status Retry(Lifetime lifetime, const std::stop_token& stop,
                     const std::function<absl::Status()>& call,
                     Deadline deadline = {}) const;

  // Returns once there is a connection, or as Retry does.
  absl::Status AwaitServer(const std::stop_token& stop) const;

  // A brief RPC that is safe to repeat.
  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(const Request& request,
                                const std::stop_token& stop) const {
    Response response;
    absl::Status status = Retry(Lifetime::kBrief, stop, [&] {
      return transport_.Call(request, response, stop);
    });
    if (!status.ok()) return status;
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
