// The ReadOutput call, which streams a job's standard output and standard
// error.
#pragma once

#include <memory>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/attachments.h"
#include "server/master/core/call.h"
#include "server/master/core/call_context.h"
#include "server/master/core/scheduler_loop.h"
#include "server/master/core/worker_requests.h"

namespace drover {

// The parts of the master that ReadOutput uses.
struct OutputSources {
  CallContext context;
  // `loop` knows which worker runs an attempt, and `worker_requests` asks that
  // worker for the output.
  const SchedulerLoop& loop;
  WorkerRequests& worker_requests;
  Attachments& attachments;
};

std::shared_ptr<Stream<v1::ReadOutputResponse>> StartReadingOutput(
    const OutputSources& sources, const v1::ReadOutputRequest& request);

}  // namespace drover
