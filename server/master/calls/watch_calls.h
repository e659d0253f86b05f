// The Watch call, which streams the events of jobs and resources.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"
#include "server/master/core/call.h"

namespace drover {

std::shared_ptr<Stream<v1::WatchResponse>> StartWatch(
    CallContext& context, const v1::WatchRequest& request);

}  // namespace drover
