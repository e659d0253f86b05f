// Making a scheduler from a store: at start-up, and after a commit has failed.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/scheduler/scheduler.h"
#include "server/store/store.h"

namespace drover {

struct Recovered {
  StoreHead head;
  std::unique_ptr<Scheduler> scheduler;
};

// Begins a new epoch. See RecoveredState for `same_process`.
absl::StatusOr<Recovered> Recover(Store& store, const SchedulerOptions& options,
                                  const std::shared_ptr<const Catalog>& catalog,
                                  bool same_process, JobCounters& counters);

}  // namespace drover
