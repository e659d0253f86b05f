// The master's side of WaitForAll and WaitForAny. A wait holds no thread: it
// reads its jobs once from the store, and then follows them on the commit bus.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/call_context.h"

namespace drover {

// Starts a wait that calls `done` once. Returns null if the request is invalid,
// in which case `done` has already been called.
std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAllRequest& request,
                                       Done<v1::WaitForAllResponse> done);
std::shared_ptr<PendingCall> StartWait(const CallContext& context,
                                       const v1::WaitForAnyRequest& request,
                                       Done<v1::WaitForAnyResponse> done);

}  // namespace drover
