// Applies the learned run times to jobs and queues, for the API and the
// metrics.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "drover/v1/work_manager.pb.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/run_times.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// The cost of a method follows the number of jobs that workers hold, and not
// the number that wait.
class Estimates {
 public:
  Estimates(const RunTimes& run_times, const JobTable& jobs,
            const ReadyQueues& ready, const WorkerTable& workers)
      : run_times_(run_times), jobs_(jobs), ready_(ready), workers_(workers) {}

  // Returns nothing until the job's kind has been learned.
  std::optional<v1::Estimate> Of(const Job& job, WallTime now) const;
  // The estimates of the jobs that have started on the workers at these
  // channels.
  std::map<JobId, v1::Estimate> OfJobsOn(const std::set<ChannelId>& channels,
                                         WallTime now) const;
  // Fills in `overdue` and `time_left`.
  void AddTo(std::span<v1::Queue> queues, WallTime now) const;
  int64_t CountOverdue(WallTime now) const;

 private:
  // The work that a queue has left.
  struct Workload {
    int64_t overdue = 0;
    // How many of its jobs are running and not stuck.
    int64_t running = 0;
    // These two are in seconds: the sum over all jobs, and the most that one
    // job has left.
    double total = 0;
    double longest = 0;
    // It is false if any job is overdue, or of a kind that is not learned.
    bool predictable = true;

    void Add(Duration each, int64_t count);
  };

  void AddHeld(const Job& job, WallTime now, Workload& workload) const;
  void AddReady(const std::string& queue, Workload& workload) const;

  const RunTimes& run_times_;
  const JobTable& jobs_;
  const ReadyQueues& ready_;
  const WorkerTable& workers_;
};

}  // namespace drover
