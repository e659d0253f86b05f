// Reading a job's spec.
#pragma once

#include <string>
#include <vector>

#include "drover/v1/job.pb.h"
#include "server/model/ids.h"

namespace drover {

inline constexpr char kDefaultQueue[] = "default";
// For the jobs that the server schedules itself, which must run even when the
// stuck ones fill their queue's limit.
inline constexpr char kOwnQueue[] = "drover";
inline constexpr char kReservedLabelPrefix[] = "drover.";
// On jobs that the server schedules itself: the resource that it probes, or the
// job that got stuck.
inline constexpr char kProbeLabel[] = "drover.probe";
inline constexpr char kStuckJobLabel[] = "drover.stuck_job";

inline bool IsFinished(v1::Job::State state) {
  return state == v1::Job::COMPLETED || state == v1::Job::FAILED ||
         state == v1::Job::CANCELLED;
}

// Fills in what `spec` leaves unset, as ScheduleRequest.defaults describes.
void ApplyDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec);
// Only what a worker needs: the work and the attachment.
void ApplyWorkDefaults(const v1::JobSpec& defaults, v1::JobSpec& spec);

// These answer for the two together, without the cost of ApplyDefaults.
v1::JobSpec::WorkCase WorkOf(const v1::JobSpec& spec,
                             const v1::JobSpec& defaults);
// Empty for a command.
const std::string& TaskNameOf(const v1::JobSpec& spec,
                              const v1::JobSpec& defaults);

inline const std::string& UniqueKeyOf(const v1::JobSpec& spec,
                                      const v1::JobSpec& defaults) {
  return (spec.unique_key().empty() ? defaults : spec).unique_key();
}
// Sorted and distinct. `spec` is the stored one of `job`: see
// Submission::Chunk.
std::vector<JobId> DependenciesOf(JobId job, const v1::JobSpec& spec,
                                  const v1::JobSpec& defaults);

// Removes the environment's values, clear or encrypted, and the attachment.
void HideSecrets(v1::JobSpec& spec);

}  // namespace drover
