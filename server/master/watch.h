// Watch.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/attachments.h"
#include "server/master/call.h"
#include "server/master/context.h"

namespace drover {

std::shared_ptr<Stream<v1::WatchResponse>> StartWatch(
    const Context& context, const Attachments& attachments,
    v1::WatchRequest request);

}  // namespace drover
