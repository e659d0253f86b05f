// Makes the client's RPCs. It hides gRPC's stubs from the rest of the library.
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

// Makes blocking RPCs, and does not retry them. A broken connection always
// gives UNAVAILABLE, and CANCELLED always means that `stop` was requested. The
// class is thread-safe.
class Transport {
 public:
  explicit Transport(const Connection& connection);
  ~Transport();

  // The time after which a call fails with DEADLINE_EXCEEDED, if any.
  using Limit = std::optional<std::chrono::nanoseconds>;

  // Tries each address once, and returns whether any connected.
  bool TryConnect() const;
  // Waits at most `limit` for a connection, and returns whether there is one.
  bool AwaitConnection(std::chrono::milliseconds limit) const;
  // The number of addresses that the server's name has. After UNAVAILABLE, the
  // next call tries the next address.
  size_t address_count() const;

  // Makes the unary RPC that takes this type of request. transport.cc lists
  // them.
  template <typename Request, typename Response>
  absl::Status Call(const Request& request, Response& response,
                    const std::stop_token& stop, Limit limit = {}) const;

  // Each makes a streaming RPC, and passes its messages to `receiver`.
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
