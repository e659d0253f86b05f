// Validates the API's requests. Each error message begins with the path of the
// field that is wrong, such as "jobs[3].queue".
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"

namespace drover {

// Who is scheduling the jobs. Only the server may set the reserved labels. The
// jobs of a limited client, which is one that is not an admin, are confined.
enum class Submitter { kClient, kLimitedClient, kServer };

// A ScheduleRequest is validated in parts: first everything but its jobs, and
// then each job with its index in the batch.
absl::Status ValidateScheduleHead(const v1::ScheduleRequest& head,
                                  Submitter submitter);
absl::Status ValidateJob(int index, const v1::JobSpec& spec,
                         const v1::JobSpec& defaults, const Catalog& catalog,
                         Submitter submitter);

absl::Status ValidateDuration(std::string_view field,
                              const google::protobuf::Duration& duration);
absl::Status ValidateTime(std::string_view field,
                          const google::protobuf::Timestamp& time);

// Checks that the name of a queue, task, resource or worker is printable, and
// neither empty nor too long.
absl::Status ValidateName(std::string_view field, std::string_view name);

absl::Status ValidateAttachmentName(std::string_view field,
                                    std::string_view name);

absl::Status ValidateLabels(
    std::string_view field,
    const google::protobuf::Map<std::string, std::string>& labels);

absl::Status ValidateFilter(const v1::JobFilter& filter);

// Returns a request's `job_ids` sorted and distinct, or an error if there are
// too many.
absl::StatusOr<std::vector<JobId>> DistinctIds(
    const google::protobuf::RepeatedField<int64_t>& ids);

absl::Status UnknownJob(JobId id);

}  // namespace drover
