// The parts of the master that a call may use.
#pragma once

#include "server/master/calls/event_summaries.h"
#include "server/master/core/attachments.h"
#include "server/master/core/core_context.h"
#include "server/master/core/nested_waits.h"
#include "server/master/core/scheduler_loop.h"

namespace drover {

struct CallContext : CoreContext {
  using CoreContext::CoreContext;

  Attachments attachments{*this};
  NestedWaits nested_waits{*this, attachments};
  SchedulerLoop loop{*this, attachments, nested_waits};
  EventSummaries event_summaries;
};

}  // namespace drover
