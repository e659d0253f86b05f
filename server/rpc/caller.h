// From a gRPC call to what Access asks about it.
#pragma once

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_context.h>

#include "server/rpc/access.h"

namespace drover {

// Valid for as long as the call.
inline Caller CallerOf(const grpc::CallbackServerContext& call) {
  Caller caller{.local = call.peer().starts_with("unix:")};
  if (caller.local) return caller;
  const auto header = call.client_metadata().find("authorization");
  if (header != call.client_metadata().end()) {
    caller.authorization.emplace(header->second.data(), header->second.size());
  } else if (const auto context = call.auth_context()) {
    // A certificate is asked for only by a listener that verifies it.
    caller.certified =
        !context->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty();
  }
  return caller;
}

}  // namespace drover
