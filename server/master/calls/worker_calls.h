// The calls that need an answer from workers: ExplainJob, ListWorkers,
// DrainWorker, ResizeWorker and a worker's Restart. None of them waits for that
// answer on its thread.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/calls/call_context.h"

namespace drover {

// Reads the job from the store, and adds a fresh diagnosis from its worker if
// it is running.
void ExplainJob(CallContext& context, const v1::ExplainJobRequest& request,
                Done<v1::ExplainJobResponse> done);
void ListWorkers(CallContext& context, const v1::ListWorkersRequest& request,
                 Done<v1::ListWorkersResponse> done);
void DrainWorker(CallContext& context, const v1::DrainWorkerRequest& request,
                 Done<v1::Worker> done);
void ResizeWorker(CallContext& context, const v1::ResizeWorkerRequest& request,
                  Done<v1::Worker> done);
void RestartWorker(CallContext& context, const v1::RestartRequest& request,
                   Done<v1::RestartResponse> done);

}  // namespace drover
