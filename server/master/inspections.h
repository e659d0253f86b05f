// The calls that ask workers what they are doing.
#pragma once

#include "drover/v1/work_manager.pb.h"
#include "server/master/engine.h"
#include "server/master/inquiries.h"

namespace drover {

void Explain(const Engine& engine, Inquiries& inquiries, v1::Job job,
             Done<v1::ExplainJobResponse> done);

void ListWorkers(const Engine& engine, Inquiries& inquiries,
                 const v1::ListWorkersRequest& request,
                 Done<v1::ListWorkersResponse> done);

}  // namespace drover
