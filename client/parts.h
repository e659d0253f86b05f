// Splits a request that is over the server's limits into parts that fit.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "drover/client.h"

namespace drover::client {

// Returns the end index of the longest run of jobs from `begin` that fits in
// one Schedule, along with the defaults and a request id. A job that is too
// large gets a part to itself, which the server will refuse.
int EndOfPart(const v1::ScheduleRequest& request, int begin);

// Returns the request id for the part that starts at job `begin`. It is the
// same in every process, and fits the limit if `whole` does.
std::string RequestIdOfPart(const std::string& whole, int begin);

std::vector<std::span<const JobId>> SplitIds(std::span<const JobId> ids);

// Returns the ids sorted, and without duplicates.
std::vector<JobId> DistinctIds(std::span<const JobId> ids);

}  // namespace drover::client
