// Describes the scheduler's queues, resources and workers for the API and the
// metrics. The reasons why a job waits are worded in eligibility.cc.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "drover/v1/work_manager.pb.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/resources.h"
#include "server/scheduler/worker_table.h"

// The methods of Scheduler with the same names document these functions.
namespace drover::explain {

v1::Queue DescribeQueue(const ReadyQueues& ready, const Catalog& catalog,
                        const std::string& name, WallTime now);
std::vector<v1::Queue> DescribeQueues(const ReadyQueues& ready,
                                      const Catalog& catalog,
                                      const std::string& after, size_t limit,
                                      WallTime now);
std::optional<v1::Resource> DescribeResource(const Resources& resources,
                                             const ReadyQueues& ready,
                                             const std::string& name);
std::vector<v1::Resource> DescribeResources(const Resources& resources,
                                            const ReadyQueues& ready,
                                            const std::string& after,
                                            size_t limit);
// The clause that says when a waiting job's resource is next probed. It is
// empty unless that is known and after `now`.
std::string DescribeNextProbe(const v1::Resource& resource, WallTime now);
std::vector<std::pair<ChannelId, v1::Worker>> DescribeWorkers(
    const WorkerTable& workers);
SchedulerGauges ReadGauges(const ReadyQueues& ready, const Resources& resources,
                           const WorkerTable& workers, WallTime now);

}  // namespace drover::explain
