// The calls that change jobs, queues and resources. Each blocks on the store,
// until its effects are durable.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/sliced_call.h"
#include "server/master/core/scheduler_loop.h"

namespace drover {

// These two take one turn for ids, and for a filter one for every few thousand
// jobs. The request must outlive the turns.
Slice<v1::CancelResponse> CancelJobs(Store& store, SchedulerLoop& loop,
                                     const v1::CancelRequest& request);
// One turn at a time among all calls: see input::Reschedule.
Slice<v1::RescheduleResponse> RescheduleJobs(
    Store& store, SchedulerLoop& loop, const v1::RescheduleRequest& request);

absl::StatusOr<v1::Queue> SetPaused(SchedulerLoop& loop,
                                    const std::string& queue, bool paused);

absl::StatusOr<v1::Resource> ReleaseResource(
    SchedulerLoop& loop, const v1::ReleaseResourceRequest& request);

}  // namespace drover
