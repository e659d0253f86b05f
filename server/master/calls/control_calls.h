// The calls that change existing jobs, queues and resources. Each blocks until
// its effects are durable in the store.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"
#include "server/master/calls/sliced_call.h"
#include "server/model/validation.h"

namespace drover {

// These two return a function for RunInSlices. A list of ids takes one slice,
// and a filter as many as its scan of the store needs. `request` must outlive
// the returned function.
Slice<v1::CancelResponse> CancelJobs(CallContext& context,
                                     const v1::CancelRequest& request);
// Only one slice of any Reschedule may run at a time; see input::Reschedule.
Slice<v1::RescheduleResponse> RescheduleJobs(
    CallContext& context, const v1::RescheduleRequest& request,
    Submitter submitter);

absl::StatusOr<v1::Queue> SetPaused(CallContext& context,
                                    const std::string& queue, bool paused);

absl::StatusOr<v1::Resource> ReleaseResource(
    CallContext& context, const v1::ReleaseResourceRequest& request);

}  // namespace drover
