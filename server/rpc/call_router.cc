#include "server/rpc/call_router.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_context.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/caller.h"
#include "client/base/status_macros.h"
#include "server/rpc/socket_peer.h"

namespace drover {
namespace {

std::optional<std::string_view> HeaderOf(
    const grpc::CallbackServerContext& call, const char* name) {
  const auto header = call.client_metadata().find(name);
  if (header == call.client_metadata().end()) return std::nullopt;
  return std::string_view(header->second.data(), header->second.size());
}

std::optional<SocketPeer> PeerOnSocket(
    const grpc::CallbackServerContext& call) {
  std::string_view security_type;
  const auto context = call.auth_context();
  if (context != nullptr) {
    for (const grpc::string_ref& type : context->FindPropertyValues(
             GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME))
      security_type = {type.data(), type.size()};
  }
  return SocketPeerOf(call.peer(), security_type);
}

Caller CallerOf(const grpc::CallbackServerContext& call,
                const std::optional<SocketPeer>& on_socket) {
  Caller caller{
      .local = on_socket.has_value(),
      .confined = on_socket && on_socket->confined,
      .authorization = HeaderOf(call, "authorization"),
      .relay_secret = HeaderOf(call, kRelaySecretHeader),
      .relayed_scope = HeaderOf(call, kRelayedScopeHeader).value_or("")};
  if (caller.local || caller.authorization) return caller;
  // Any certificate here is verified: a listener that does not verify client
  // certificates does not ask for them.
  const auto context = call.auth_context();
  caller.has_certificate =
      context != nullptr &&
      !context->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty();
  return caller;
}

// A job is known by its header or else, on the socket, by its process. A caller
// that may only read has no say in what runs, so its job is not looked for.
std::string CallingJobOf(const grpc::CallbackServerContext& call,
                         const std::optional<SocketPeer>& on_socket,
                         Scope scope) {
  if (scope != Scope::kSubmit && scope != Scope::kAdmin) return "";
  if (const auto header = HeaderOf(call, kCallerHeader))
    return std::string(MayBeCaller(*header) ? *header : "");
  // The process behind a relayed call is only the replica.
  if (!on_socket || HeaderOf(call, kRelaySecretHeader)) return "";
  return MayBeCaller(on_socket->caller) ? on_socket->caller : "";
}

}  // namespace

void CallRouter::SetDestination(std::shared_ptr<Master> master,
                                std::shared_ptr<Relay> relay,
                                absl::Status refusal) {
  const MutexLock lock(mutex_);
  // Swapping destroys the former master and relay after the lock is released.
  master_.swap(master);
  relay_.swap(relay);
  refusal_ = std::move(refusal);
}

std::shared_ptr<Master> CallRouter::master() const {
  const MutexLock lock(mutex_);
  return master_;
}

absl::StatusOr<CallRouter::Route> CallRouter::RouteCall(
    const grpc::CallbackServerContext& call, std::string_view service,
    std::string_view method, bool long_lived) const {
  const std::optional<SocketPeer> on_socket = PeerOnSocket(call);
  const Caller caller = CallerOf(call, on_socket);
  const std::shared_ptr<CallPermit> permit =
      long_lived ? access_->IssuePermit(caller, method) : nullptr;
  DROVER_ASSIGN_OR_RETURN(const Scope scope,
                          access_->Authorize(caller, method));
  const std::string calling_job =
      long_lived ? CallingJobOf(call, on_socket, scope) : "";
  MutexLock lock(mutex_);
  if (master_ != nullptr) {
    return Route{.master = master_,
                 .permit = permit,
                 .scope = scope,
                 .calling_job = calling_job};
  }
  if (relay_ == nullptr) return refusal_;
  const std::shared_ptr<Relay> relay = relay_;
  lock.unlock();
  // A call is relayed only once, so that it cannot go round in a circle.
  if (caller.relay_secret)
    return absl::UnavailableError("the lead has changed");
  DROVER_ASSIGN_OR_RETURN(
      auto relayed,
      relay->Begin(absl::StrCat("/drover.v1.", std::string(service), "/",
                                std::string(method)),
                   {.scope = scope,
                    .peer = call.peer(),
                    .calling_job = calling_job,
                    .deadline = call.deadline()}));
  return Route{.relayed = std::move(relayed), .permit = permit};
}

absl::Status CallRouter::Authorize(const grpc::CallbackServerContext& call,
                                   std::string_view method) const {
  return access_->Authorize(CallerOf(call, PeerOnSocket(call)), method)
      .status();
}

std::string CallRouter::PeerOf(const grpc::CallbackServerContext& call) {
  const auto relayed = HeaderOf(call, kRelayedPeerHeader);
  return relayed && HeaderOf(call, kRelaySecretHeader) ? std::string(*relayed)
                                                       : call.peer();
}

}  // namespace drover
