// The calls that describe jobs, queues and resources. They may block on the
// store.
#pragma once

#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/scheduler_loop.h"

namespace drover {

absl::StatusOr<v1::Job> ReadJob(Store& store, const SchedulerLoop& loop,
                                JobId id);
absl::StatusOr<v1::BatchGetJobsResponse> Read(
    Store& store, const SchedulerLoop& loop,
    const v1::BatchGetJobsRequest& request);
absl::StatusOr<v1::ListJobsResponse> Read(Store& store,
                                          const SchedulerLoop& loop,
                                          const v1::ListJobsRequest& request);
absl::StatusOr<v1::ListQueuesResponse> Read(
    const SchedulerLoop& loop, const v1::ListQueuesRequest& request);
absl::StatusOr<v1::ListResourcesResponse> Read(
    const SchedulerLoop& loop, const v1::ListResourcesRequest& request);

absl::StatusOr<v1::ListFeedsResponse> Read(const std::vector<v1::Feed>& feeds,
                                           const v1::ListFeedsRequest& request);

// A token that is a place in a list, or an id. `otherwise` if it is empty.
absl::StatusOr<int64_t> ParsePageToken(const std::string& token,
                                       int64_t otherwise);

}  // namespace drover
