// Reads a job's spec together with its batch's defaults. The two are stored
// apart, so that a batch's defaults are stored only once.
#pragma once

#include <string>
#include <vector>

#include "drover/v1/job.pb.h"
#include "server/model/ids.h"

namespace drover {

inline constexpr char kDefaultQueue[] = "default";
// The queue of the jobs that the server schedules itself. It is a queue of its
// own so that they run even when stuck jobs have filled another queue's limit.
inline constexpr char kInternalQueue[] = "drover";
inline constexpr char kReservedLabelPrefix[] = "drover.";
// Labels of the jobs that the server schedules itself. The first names the
// resource that a probe tests, and the second the job for which an
// `on_stuck_task` runs.
inline constexpr char kProbeLabel[] = "drover.probe";
inline constexpr char kStuckJobLabel[] = "drover.stuck_job";

inline bool IsFinished(v1::Job::State state) {
  return state == v1::Job::COMPLETED || state == v1::Job::FAILED ||
         state == v1::Job::CANCELLED;
}

// Fills in what `spec` leaves unset, as ScheduleRequest.defaults describes.
void ApplyDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec);
// Like ApplyDefaults, but only for what a worker needs: the command or task,
// and the attachment.
void ApplyWorkDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec);

// The next functions read one field as ApplyDefaults would leave it, without
// the cost of copying. This one says whether the job is a command or a task.
v1::JobSpec::WorkCase WorkOf(const v1::JobSpec& spec,
                             const v1::JobSpec& defaults);
// Returns the task's name, which is empty for a command.
const std::string& TaskNameOf(const v1::JobSpec& spec,
                              const v1::JobSpec& defaults);

inline const std::string& UniqueKeyOf(const v1::JobSpec& spec,
                                      const v1::JobSpec& defaults) {
  return (spec.unique_key().empty() ? defaults : spec).unique_key();
}
// Returns the ids of the job's dependencies, sorted and distinct. `spec` must
// be the stored form, in which `depends_on_index` is relative to `job`.
std::vector<JobId> DependenciesOf(JobId job, const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults);

// Removes what a reply must not show: the environment's values, encrypted or
// not, and the attachment.
void HideSecrets(v1::JobSpec& spec);

}  // namespace drover
