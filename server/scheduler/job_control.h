// Cancels jobs, and reschedules finished or stuck ones, at a client's request.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/admission.h"
#include "server/scheduler/attempts.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/dependencies.h"
#include "server/scheduler/job_table.h"
#include "server/scheduler/options.h"
#include "server/scheduler/recent_outcomes.h"

namespace drover {

class JobControl {
 public:
  JobControl(const SchedulerOptions& options, CurrentStep& step, JobTable& jobs,
             RecentOutcomes& recent, Dependencies& dependencies,
             const JobAdmission& admission, Attempts& attempts)
      : options_(options),
        step_(step),
        jobs_(jobs),
        recent_(recent),
        dependencies_(dependencies),
        admission_(admission),
        attempts_(attempts) {}

  Reply Cancel(const input::Cancel& cancel);
  Reply Reschedule(input::Reschedule& reschedule);

 private:
  // Returns the jobs that will run again, and marks them as unfinished in the
  // request's lookup. It changes nothing else, so an error leaves no trace.
  absl::StatusOr<std::vector<const StoredJob*>> ChooseJobs(
      input::Reschedule& reschedule) const;
  // Returns FAILED_PRECONDITION if the job cannot run again, and ABORTED if
  // `stored` is out of date. `claims` collects the chosen jobs' unique keys.
  absl::Status CheckCanRunAgain(const StoredJob& stored,
                                UniqueKeys::Claims& claims) const;
  void RunAgain(const StoredJob& stored, const OutcomeLookup& lookup);

  const SchedulerOptions& options_;
  CurrentStep& step_;
  JobTable& jobs_;
  RecentOutcomes& recent_;
  Dependencies& dependencies_;
  const JobAdmission& admission_;
  Attempts& attempts_;
};

}  // namespace drover
