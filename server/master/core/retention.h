// Retention: removing old jobs, events and output in the background, and
// giving the store its turns for maintenance.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "server/master/core/executor.h"
#include "server/master/core/scheduler_loop.h"
#include "server/store/sweeper.h"

namespace drover {

class Retention {
 public:
  // `executor` must be the one thread that reschedules: see input::Sweep. The
  // janitor works until that stops.
  Retention(const CallContext& context, SchedulerLoop& loop,
            const Attachments& attachments, Executor& executor)
      : context_(context),
        loop_(loop),
        attachments_(attachments),
        executor_(executor) {}

  void Start();

  // As last seen. Thread-safe.
  int64_t store_bytes() const { return store_bytes_; }

 private:
  void Tick();
  // Returns whether there was anything to do.
  absl::StatusOr<bool> SweepOnce(bool only_measure);
  // Takes out of these sorted jobs those that a client needs, and returns them.
  std::vector<JobId> TakeNeededByClients(std::vector<JobId>& jobs) const;

  const CallContext context_;
  SchedulerLoop& loop_;
  const Attachments& attachments_;
  Executor& executor_;
  Sweeper sweeper_;
  std::atomic<int64_t> store_bytes_ = 0;
  // A lasting failure is logged once.
  bool failing_ = false;
};

}  // namespace drover
