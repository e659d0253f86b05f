// The Watch call, which streams the events of jobs and resources.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/event_summaries.h"
#include "server/master/core/attachments.h"
#include "server/master/core/call.h"
#include "server/master/core/call_context.h"

namespace drover {

std::shared_ptr<Stream<v1::WatchResponse>> StartWatch(
    const CallContext& context, const Attachments& attachments,
    EventSummaries& summaries, v1::WatchRequest request);

}  // namespace drover
