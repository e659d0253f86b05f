// drover.v1.WorkManager over gRPC.
#pragma once

#include <memory>

#include "server/master/master.h"
#include "server/rpc/access.h"
#include "server/rpc/call_times.h"

namespace grpc {
class Service;
}

namespace drover {

// See Admit for `token`.
std::unique_ptr<grpc::Service> MakeWorkManagerService(Master& master,
                                                      const Access& access,
                                                      CallTimes& times);

}  // namespace drover
