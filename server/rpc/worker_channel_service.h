// The gRPC service drover.v1.WorkerChannel. It connects each remote worker's
// stream to the master, or relays the stream to the leader.
#pragma once

#include <memory>

#include "server/rpc/call_router.h"

namespace grpc {
class Service;
}

namespace drover {

// `call_router` must outlive the service.
std::unique_ptr<grpc::Service> MakeWorkerChannelService(
    const CallRouter& call_router);

}  // namespace drover
