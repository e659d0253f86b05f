// Parses and validates a serialized ScheduleRequest into a Submission.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/model/catalog.h"
#include "server/model/submission.h"
#include "server/model/validation.h"

namespace drover {

// Jobs are parsed one at a time into the same message, and their original bytes
// are stored. Even an empty parsed spec takes about 400 bytes, and building
// thousands would be the largest cost of running them. A spec is serialized
// again only if it must change, as when its environment is encrypted with the
// catalog's keys.
absl::StatusOr<std::shared_ptr<const Submission>> ParseSchedule(
    std::string_view serialized, const Catalog& catalog,
    Submitter submitter = Submitter::kClient);

}  // namespace drover
