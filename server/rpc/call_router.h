// The first stage of every gRPC call: it checks the caller's rights and decides
// whether this process's master or the leader answers.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/base/mutex.h"
#include "client/base/starting.h"
#include "server/master/master.h"
#include "server/rpc/access.h"
#include "server/rpc/relay.h"

namespace grpc {
class CallbackServerContext;
}

namespace drover {

// Sends calls to the master in this process, relays them to the leader, or
// refuses them. Until SetDestination is called, it refuses them because the
// server is starting. Thread-safe.
class CallRouter {
 public:
  // Where one call goes. Exactly one of `master` and `relayed` is set.
  struct Route {
    // A long-lived call must hold this reference until it ends.
    std::shared_ptr<Master> master;
    // The same call, started at the leader. No request has been written yet.
    std::shared_ptr<RelayedCall> relayed;
    // Set for a long-lived call that was authorized by a token.
    std::shared_ptr<CallPermit> permit;
    Scope scope = Scope::kRead;
    // The $DROVER_CALLER of the job that makes a long-lived call, or empty.
    std::string calling_job;
  };

  explicit CallRouter(std::shared_ptr<const Access> access)
      : access_(std::move(access)) {}

  // Sends later calls to `master` or, if that is null, through `relay`. If both
  // are null, calls fail with `refusal`.
  void SetDestination(std::shared_ptr<Master> master,
                      std::shared_ptr<Relay> relay = nullptr,
                      absl::Status refusal = absl::OkStatus());
  // Returns null if no master runs in this process.
  std::shared_ptr<Master> master() const;

  // Authorizes the call and returns its route. A call is `long_lived` if it can
  // be cancelled while it runs, as a wait or a stream can.
  absl::StatusOr<Route> RouteCall(const grpc::CallbackServerContext& call,
                                  std::string_view service,
                                  std::string_view method,
                                  bool long_lived) const;

  // Only authorizes a call, for one that this process answers by itself.
  absl::Status Authorize(const grpc::CallbackServerContext& call,
                         std::string_view method) const;

  // Returns the original caller's address, even if a replica relayed the call.
  static std::string PeerOf(const grpc::CallbackServerContext& call);

 private:
  const std::shared_ptr<const Access> access_;
  mutable Mutex mutex_;
  std::shared_ptr<Master> master_ DROVER_GUARDED_BY(mutex_);
  std::shared_ptr<Relay> relay_ DROVER_GUARDED_BY(mutex_);
  absl::Status refusal_ DROVER_GUARDED_BY(mutex_) =
      absl::UnavailableError(client::kServerIsStarting);
};

}  // namespace drover
