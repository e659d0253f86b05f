// The calls that need an answer from workers: ExplainJob, ListWorkers,
// DrainWorker and ResizeWorker. None of them waits for that answer on its
// thread.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/scheduler_loop.h"
#include "server/master/core/worker_requests.h"

namespace drover {

// Answers ExplainJob for `job`, with a fresh diagnosis from its worker if it is
// running.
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
