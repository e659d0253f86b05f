// From the bytes of a ScheduleRequest to a submission.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/model/catalog.h"
#include "server/model/submission.h"
#include "server/model/validation.h"

namespace drover {

// Validates as it goes. Jobs are parsed one at a time and stored as they came:
// a parsed spec takes some 400 bytes, even an empty one, and to make thousands
// would be the largest cost of running them. Only one that has an environment
// is written anew, with that encrypted under the catalog's keys.
absl::StatusOr<std::shared_ptr<const Submission>> ReadSchedule(
    std::string_view serialized, const Catalog& catalog,
    Submitter submitter = Submitter::kClient);

}  // namespace drover
