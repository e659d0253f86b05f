// The gRPC client with which a follower (a replica that is not the leader)
// forwards calls to the leader.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "drover/credentials.h"
#include "server/master/core/call.h"
#include "server/rpc/access.h"

namespace grpc {
class Channel;
}

namespace drover {

// A call to the leader, of any method, as serialized messages in both
// directions. Its owner must read it to the end or cancel it. If the connection
// breaks, the call ends with UNAVAILABLE.
class RelayedCall : public Stream<std::string> {
 public:
  virtual void Write(std::string message, bool is_last) = 0;
};

// A connection to one leader, valid until it loses the lead. Thread-safe.
class Relay {
 public:
  // What the leader is told about the original caller.
  struct Origin {
    Scope scope;
    std::string peer;
    // The $DROVER_CALLER of a job that calls, or empty.
    std::string calling_job;
    std::chrono::system_clock::time_point deadline;
  };

  // Reads the credentials' files and connects, waiting at most a second.
  // `secret` proves to the leader that calls come from a replica.
  static absl::StatusOr<std::shared_ptr<Relay>> Open(
      const std::string& address, std::string secret,
      const Credentials& credentials);

  // Starts a call at the leader. `method` is a full path, "/SERVICE/METHOD".
  absl::StatusOr<std::shared_ptr<RelayedCall>> Begin(const std::string& method,
                                                     const Origin& origin);

  // Returns whether the relay is closed or its last try to connect failed.
  bool broken() const;

  // Cancels every call and waits until gRPC has finished with them. Call this
  // before the relay or the process's gRPC server is destroyed.
  void Close();

 private:
  class Call;

  Relay(std::shared_ptr<grpc::Channel> channel, std::string secret)
      : secret_(std::move(secret)), channel_(std::move(channel)) {}

  const std::string secret_;
  mutable Mutex mutex_;
  std::condition_variable call_ended_;
  // Null after Close.
  std::shared_ptr<grpc::Channel> channel_ DROVER_GUARDED_BY(mutex_);
  std::set<std::shared_ptr<Call>> calls_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
