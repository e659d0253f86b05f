// The master's side of WaitForAll and WaitForAny. A wait holds no thread: it
// reads its jobs once from the store, and then follows them on the commit bus.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"
#include "server/master/core/call.h"

namespace drover {

// Starts a wait that calls `done` once. Returns null if the request is invalid,
// in which case `done` has already been called.
template <typename Request, typename Response>
std::shared_ptr<PendingCall> StartWait(CallContext& context,
                                       const Request& request,
                                       Done<Response> done);

}  // namespace drover
