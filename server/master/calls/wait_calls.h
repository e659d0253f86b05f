// WaitForAll and WaitForAny. A wait holds no thread.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/call_context.h"

namespace drover {

// Null if `done` has been called already.
std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAllRequest& request,
                                       Done<v1::WaitForAllResponse> done);
std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAnyRequest& request,
                                       Done<v1::WaitForAnyResponse> done);

}  // namespace drover
