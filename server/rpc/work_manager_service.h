// drover.v1.WorkManager over gRPC.
#pragma once

#include <memory>

#include "server/rpc/call_router.h"
#include "server/rpc/call_times.h"

namespace grpc {
class Service;
}

namespace drover {

// See Authorize for `token`.
std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const CallRouter& call_router, CallTimes& times);

}  // namespace drover
