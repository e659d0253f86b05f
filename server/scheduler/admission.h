// Takes in new jobs: the batches that clients submit, and the jobs that the
// server schedules itself.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/options.h"

namespace drover {

class JobAdmission {
 public:
  JobAdmission(const SchedulerOptions& options, const Catalog& catalog,
               const StoreHead& head, CurrentStep& step, ReadyQueues& ready,
               JobTable& jobs, Dependencies& dependencies)
      : options_(options),
        catalog_(catalog),
        step_(step),
        ready_(ready),
        jobs_(jobs),
        dependencies_(dependencies),
        epoch_(head.epoch),
        last_job_(head.last_job) {}

  // Accepts or refuses the batch as a whole.
  Reply Submit(input::Submit& submit);
  // Schedules the resource's probe task, unless a run of it is waiting already.
  void ScheduleProbe(const std::string& resource);
  // Schedules the on_stuck_task of a job that has got stuck. It is `confined`
  // if that job is, as its submitter may have chosen the task.
  void ScheduleStuckAlert(const std::string& task, JobId stuck, bool confined,
                          const v1::Diagnosis& diagnosis);

  // Refuses jobs that would add a job class or a unique key, once those have
  // reached `max_distinct_bytes` of memory.
  absl::Status CheckDistinctLimit(std::span<const JobClass> job_classes,
                                  bool has_unique_key) const;

 private:
  // Also brings `submit.lookup` up to date.
  absl::Status CheckSubmit(input::Submit& submit) const;
  // Works out which jobs of the batch have a unique key that is taken, and the
  // ids that the other jobs will get.
  Acceptance FindDuplicates(const Submission& submission) const;
  Acceptance Accept(std::shared_ptr<const Submission> submission,
                    const OutcomeLookup& lookup);
  // Schedules one of the server's own jobs. No admission limit applies.
  void ScheduleInternal(const std::string& task,
                        std::span<const std::string> args, v1::JobSpec spec);

  const SchedulerOptions& options_;
  const Catalog& catalog_;
  CurrentStep& step_;
  ReadyQueues& ready_;
  JobTable& jobs_;
  Dependencies& dependencies_;

  const Epoch epoch_;
  JobId last_job_;
};

}  // namespace drover
