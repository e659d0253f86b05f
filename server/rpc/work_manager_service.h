// The gRPC service drover.v1.WorkManager. Each call is authorized and then
// passed to the Master method of the same name, or relayed to the leader.
#pragma once

#include <memory>

#include "server/rpc/call_router.h"
#include "server/rpc/call_times.h"

namespace grpc {
class Service;
}

namespace drover {

// `call_router` and `times` must outlive the service.
std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const CallRouter& call_router, CallTimes& times);

}  // namespace drover
