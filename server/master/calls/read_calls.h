// The calls that describe jobs, queues, resources and feeds. They may block on
// the store.
#pragma once

#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"

namespace drover {

absl::StatusOr<v1::Job> ReadJob(CallContext& context, JobId id);

// Each overload returns one page of the answer to its request.
absl::StatusOr<v1::BatchGetJobsResponse> Read(
    CallContext& context, const v1::BatchGetJobsRequest& request);
absl::StatusOr<v1::ListJobsResponse> Read(CallContext& context,
                                          const v1::ListJobsRequest& request);
absl::StatusOr<v1::ListQueuesResponse> Read(
    CallContext& context, const v1::ListQueuesRequest& request);
absl::StatusOr<v1::ListResourcesResponse> Read(
    CallContext& context, const v1::ListResourcesRequest& request);
absl::StatusOr<v1::ListFeedsResponse> Read(const std::vector<v1::Feed>& feeds,
                                           const v1::ListFeedsRequest& request);

// Parses a page token that is an index into a list or a job id. Returns
// `otherwise` for an empty token.
absl::StatusOr<int64_t> ParsePageToken(const std::string& token,
                                       int64_t otherwise);

}  // namespace drover
