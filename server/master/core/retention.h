// Removes old jobs, events and output in the background. The same periodic
// function runs the store's maintenance and rechecks the free disk space.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "server/master/core/executor.h"
#include "server/master/core/scheduler_loop.h"
#include "server/store/removal_planner.h"

namespace drover {

class Retention {
 public:
  // `executor` must be the single thread that also runs Reschedule calls, so
  // that no job is rescheduled between planning a removal and applying it.
  // Retention runs from Start until that executor stops.
  Retention(CoreContext& context, SchedulerLoop& loop,
            const Attachments& attachments, Executor& executor)
      : context_(context),
        loop_(loop),
        attachments_(attachments),
        executor_(executor) {}

  void Start() {
    executor_.PostAfter(Duration(0), [this] { Tick(); });
  }

  // The size of the store when it was last measured. Thread-safe.
  int64_t store_bytes() const { return store_bytes_; }

 private:
  void Tick();
  // Measures the store and, unless `only_measure` is set, removes a bounded
  // amount. Returns whether there was anything to remove.
  absl::StatusOr<bool> SweepOnce(bool only_measure);
  // Removes from the sorted `jobs` those that an attachment keeps or a call has
  // subscribed to, and returns them.
  std::vector<JobId> TakeNeededByClients(std::vector<JobId>& jobs) const;

  CoreContext& context_;
  SchedulerLoop& loop_;
  const Attachments& attachments_;
  Executor& executor_;
  RemovalPlanner removal_planner_;
  std::atomic<int64_t> store_bytes_ = 0;
  // Whether the last sweep failed, so that a lasting failure is logged only
  // once.
  bool failing_ = false;
};

}  // namespace drover
