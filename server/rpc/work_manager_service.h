// The gRPC service drover.v1.WorkManager. Each call is authorized and then
// passed to the Master method of the same name, or relayed to the leader.
#pragma once

#include <memory>

#include "server/master/core/executor.h"
#include "server/rpc/call_router.h"
#include "server/rpc/call_times.h"
#include "server/rpc/server_process.h"

namespace grpc {
class Service;
}

namespace drover {

// `restarter` runs `process.restart`. It, `call_router` and `times` must
// outlive the service.
std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const CallRouter& call_router, CallTimes& times, ServerProcess process,
    Executor& restarter);

}  // namespace drover
