// The calls that ask workers what they are doing, or give them an order.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/scheduler_loop.h"
#include "server/master/core/worker_requests.h"

namespace drover {

void Explain(const SchedulerLoop& loop, WorkerRequests& worker_requests,
             v1::Job job, Done<v1::ExplainJobResponse> done);

void ListWorkers(const SchedulerLoop& loop, WorkerRequests& worker_requests,
                 const v1::ListWorkersRequest& request,
                 Done<v1::ListWorkersResponse> done);

void DrainWorker(const SchedulerLoop& loop, WorkerRequests& worker_requests,
                 const v1::DrainWorkerRequest& request, Done<v1::Worker> done);

void ResizeWorker(const SchedulerLoop& loop, WorkerRequests& worker_requests,
                  const v1::ResizeWorkerRequest& request,
                  Done<v1::Worker> done);

}  // namespace drover
