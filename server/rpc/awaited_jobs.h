// Says which jobs a call waits for, going by its request.
#pragma once

#include <concepts>
#include <vector>

#include "client/base/limits.h"
#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"

namespace drover {

// Gives no jobs for a request with too many, which the master refuses.
AwaitedJobs JobsNamedIn(const auto& request) {
  const auto& ids = request.job_ids();
  if (ids.size() > kMaxIdsPerCall) return {};
  return {.ids = std::vector<JobId>(ids.begin(), ids.end())};
}

template <typename Request>
AwaitedJobs JobsAwaitedBy(const Request& request) {
  if constexpr (std::same_as<Request, v1::WaitForAllRequest> ||
                std::same_as<Request, v1::WaitForAnyRequest>) {
    const bool returns_at_once = request.has_timeout() &&
                                 request.timeout().seconds() == 0 &&
                                 request.timeout().nanos() == 0;
    if (!returns_at_once) return JobsNamedIn(request);
  } else if constexpr (std::same_as<Request, v1::WatchRequest>) {
    if (!request.job_ids().empty()) return JobsNamedIn(request);
    return {.attachment = request.attachment()};
  } else if constexpr (std::same_as<Request, v1::ReadOutputRequest>) {
    if (request.follow()) return {.ids = {JobId(request.job_id())}};
  } else if constexpr (std::same_as<Request, v1::AttachRequest>) {
    return {.attachment = request.name()};
  }
  return {};
}

}  // namespace drover
