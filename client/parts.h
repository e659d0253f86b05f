// Cutting requests to the server's limits.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "drover/client.h"

namespace drover::client {

// The end of the longest run of jobs from `begin` that fits one Schedule, with
// the defaults and a request id. A job too large to fit goes alone, for the
// server to refuse.
int EndOfPart(const v1::ScheduleRequest& request, int begin);

// The request id for the part from `begin` on. It is the same in every process,
// and fits the limit if `whole` does.
std::string RequestIdOfPart(const std::string& whole, int begin);

// Views of `ids`, in order, that each fit one call.
std::vector<std::span<const JobId>> SplitIds(std::span<const JobId> ids);

// Sorted, and without duplicates.
std::vector<JobId> DistinctIds(std::span<const JobId> ids);

}  // namespace drover::client
