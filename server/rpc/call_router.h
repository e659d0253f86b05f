// What happens to every call first: it is admitted, and learns who answers it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/base/starting.h"
#include "server/master/master.h"
#include "server/rpc/access.h"
#include "server/rpc/relay.h"

namespace grpc {
class CallbackServerContext;
}

namespace drover {

// Thread-safe.
class CallRouter {
 public:
  // One of the first two is set. The master must be kept until the call is
  // over.
  struct Route {
    std::shared_ptr<Master> master;
    // The same call, begun at the leader and awaiting its requests.
    std::shared_ptr<RelayedCall> relayed;
    // For an open-ended call that a token has admitted.
    std::shared_ptr<CallPermit> permit;
  };

  explicit CallRouter(std::shared_ptr<const Access> access)
      : access_(std::move(access)) {}

  // From now on calls go to the master or, with none, through the relay. With
  // neither they are refused with `refusal`.
  void Direct(std::shared_ptr<Master> master,
              std::shared_ptr<Relay> relay = nullptr,
              absl::Status refusal = absl::OkStatus());
  // Null unless it is in this process.
  std::shared_ptr<Master> master() const;

  absl::StatusOr<Route> RouteCall(const grpc::CallbackServerContext& call,
                                  std::string_view service,
                                  std::string_view method,
                                  bool open_ended) const;

  // The address of whoever made the call, even if a replica has relayed it.
  static std::string PeerOf(const grpc::CallbackServerContext& call);

 private:
  const std::shared_ptr<const Access> access_;
  mutable std::mutex mutex_;
  // All guarded by mutex_.
  std::shared_ptr<Master> master_;
  std::shared_ptr<Relay> relay_;
  absl::Status refusal_ = absl::UnavailableError(client::kServerIsStarting);
};

}  // namespace drover
