// Refusing bad requests. Each error's message begins with the path of the field
// at fault.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"

namespace drover {

// Only the server itself may use the reserved labels.
enum class Submitter { kClient, kServer };

// The parts of a ScheduleRequest: all but its jobs, and then each of those.
absl::Status ValidateScheduleHead(const v1::ScheduleRequest& head,
                                  Submitter submitter);
absl::Status ValidateJob(int place, const v1::JobSpec& spec,
                         const v1::JobSpec& defaults, const Catalog& catalog,
                         Submitter submitter);

absl::Status ValidateDuration(std::string_view field,
                              const google::protobuf::Duration& duration);

// Of a queue, task, resource or worker: not empty, not too long, and printable.
absl::Status ValidateName(std::string_view field, std::string_view name);

absl::Status ValidateAttachmentName(std::string_view field,
                                    std::string_view name);

absl::Status ValidateLabels(
    std::string_view field,
    const google::protobuf::Map<std::string, std::string>& labels);

absl::Status ValidateFilter(const v1::JobFilter& filter);

// A request's `job_ids`, sorted and without repeats.
absl::StatusOr<std::vector<JobId>> DistinctIds(
    const google::protobuf::RepeatedField<int64_t>& ids);

absl::Status UnknownJob(JobId id);

}  // namespace drover
