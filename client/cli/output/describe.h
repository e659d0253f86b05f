// Formats the API's messages as text for people. Text that comes from users or
// jobs is escaped, so that it is safe to show on a terminal.
#pragma once

#include <optional>
#include <string>

#include "client/cli/output/text.h"
#include "drover/v1/work_manager.pb.h"

namespace drover::cli {

// Each of these returns one line, without a newline. DescribeWork gives the
// job's command or task, quoted as for a shell.
std::string DescribeWork(const v1::JobSpec& spec);
std::string DescribeFailure(const v1::Failure& failure);
std::string DescribeEvent(const v1::Event& event);
// Returns a sentence that says why a job is STUCK or FAILED, or that it was
// CANCELLED.
std::string DescribeJobProblem(int64_t id, v1::Job::State state,
                               const v1::Failure& failure,
                               const v1::Diagnosis& diagnosis);

// Returns a sentence about the processes that the job left behind and that were
// killed. Returns nothing if there were none, or if the job's failure already
// reports them.
std::optional<std::string> DescribeKilledLeftovers(int64_t id,
                                                   const v1::Result& result);

// For example, "gzip in queue logs usually takes 2s".
std::string DescribeUsualTime(const v1::Estimate& estimate);
// Like DescribeUsualTime, but also says whether the job is overdue, or how long
// it has left. Returns "" if the job has no estimate.
std::string DescribeEstimate(const v1::Job& job);

// Returns what `drover show` prints.
Lines DescribeJob(const v1::Job& job);

// The heading and the rows of `drover list`. The columns have fixed widths, so
// that a long list can be printed as it arrives.
inline constexpr char kJobListHeading[] =
    "ID        STATE      QUEUE         SINCE                WORK";
std::string JobListRow(const v1::Job& job);

// For example, "NAME: healthy, 3 of 4 slots busy, 1 in limbo (at most 64)".
std::string DescribeWorker(const v1::Worker& worker);
// Returns a table of the worker's slots, followed by its jobs in limbo. It has
// columns for CPUs, memory and GPUs only if some job has a figure for them.
Lines SlotTable(const v1::Worker& worker);
Lines QueueTable(const v1::ListQueuesResponse& queues);
Lines FeedTable(const v1::ListFeedsResponse& feeds);
Lines ResourceTable(const v1::ListResourcesResponse& resources);
std::string DescribeQuarantine(const v1::Resource::Quarantine& quarantine);

}  // namespace drover::cli
