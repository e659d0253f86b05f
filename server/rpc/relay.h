// How a replica passes its calls on to the leader.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "drover/credentials.h"
#include "server/master/core/call.h"
#include "server/rpc/access.h"

namespace grpc {
class Channel;
}

namespace drover {

// A call of any kind, in serialized messages. It must be read to its end, or
// cancelled. A connection that breaks ends it with UNAVAILABLE.
class RelayedCall : public Stream<std::string> {
 public:
  virtual void Write(std::string message, bool is_last) = 0;
};

// For one term of one leader. Thread-safe.
class Relay {
 public:
  // What the leader learns of the caller.
  struct Origin {
    Scope scope;
    std::string peer;
    std::chrono::system_clock::time_point deadline;
  };

  // Reads the credentials' files, and connects, waiting a second at most.
  static absl::StatusOr<std::shared_ptr<Relay>> Open(
      const std::string& address, std::string secret,
      const Credentials& credentials);

  absl::StatusOr<std::shared_ptr<RelayedCall>> Begin(const std::string& method,
                                                     const Origin& origin);

  // The last attempt to connect has failed.
  bool broken() const;

  // Ends every call, and waits until gRPC has let go of them. It must be called
  // before the process's gRPC server is destroyed.
  void Close();

 private:
  class Call;

  Relay(std::shared_ptr<grpc::Channel> channel, std::string secret)
      : secret_(std::move(secret)), channel_(std::move(channel)) {}

  const std::string secret_;
  mutable std::mutex mutex_;
  std::condition_variable call_ended_;
  std::shared_ptr<grpc::Channel>
      channel_;  // Guarded by mutex_. Null once it is closed.
  std::set<std::shared_ptr<Call>> calls_;  // Guarded by mutex_.
};

}  // namespace drover
