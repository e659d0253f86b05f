// The calls that describe jobs, queues, resources and feeds. They may block on
// the store.
#pragma once

#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/scheduler_loop.h"

namespace drover {

absl::StatusOr<v1::Job> ReadJob(Store& store, const SchedulerLoop& loop,
                                JobId id);

// Each overload returns one page of the answer to its request.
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

// Parses a page token that is an index into a list or a job id. Returns
// `otherwise` for an empty token.
absl::StatusOr<int64_t> ParsePageToken(const std::string& token,
                                       int64_t otherwise);

}  // namespace drover
