// The library's only contact with gRPC.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "client/connection/connection.h"
#include "drover/client.h"

namespace drover::client {

// Makes single, blocking tries of RPCs. Thread-safe. However a connection
// breaks, the status is UNAVAILABLE; CANCELLED means that `stop` was requested.
class Transport {
 public:
  explicit Transport(const Connection& connection);
  ~Transport();

  // After which a call gives DEADLINE_EXCEEDED.
  using Limit = std::optional<std::chrono::nanoseconds>;

  // Whether the first attempt to connect succeeds, at any address.
  bool TryConnect() const;
  // Whether there is a connection, after at most `limit`.
  bool AwaitConnection(std::chrono::milliseconds limit) const;
  // How many the server's name has. After UNAVAILABLE, the next is tried.
  size_t address_count() const;

  // Defined for the request and response of each unary RPC.
  template <typename Request, typename Response>
  absl::Status Call(const Request& request, Response& response,
                    const std::stop_token& stop, Limit limit = {}) const;

  absl::Status Stream(const v1::WatchRequest& request,
                      const Receiver<v1::WatchResponse>& receiver,
                      const std::stop_token& stop) const;
  absl::Status Stream(const v1::ReadOutputRequest& request,
                      const Receiver<v1::ReadOutputResponse>& receiver,
                      const std::stop_token& stop) const;
  absl::Status Stream(const v1::AttachRequest& request,
                      const Receiver<v1::AttachResponse>& receiver,
                      const std::stop_token& stop) const;
  absl::Status Stream(const v1::BackupRequest& request,
                      const Receiver<v1::BackupResponse>& receiver,
                      const std::stop_token& stop) const;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace drover::client
