// The ReadOutput call, which streams a job's standard output and standard
// error.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"
#include "server/master/core/call.h"

namespace drover {

std::shared_ptr<Stream<v1::ReadOutputResponse>> StartReadingOutput(
    CallContext& context, const v1::ReadOutputRequest& request);

}  // namespace drover
