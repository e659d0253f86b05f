// drover.v1.WorkerChannel, served by a master.
#pragma once

#include <memory>

#include "server/master/master.h"
#include "server/rpc/access.h"

namespace grpc {
class Service;
}

namespace drover {

// Both must outlive the service.
std::unique_ptr<grpc::Service> MakeWorkerChannelService(Master& master,
                                                        const Access& access);

}  // namespace drover
