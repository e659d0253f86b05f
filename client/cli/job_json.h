// A JobSpec as users write it in JSON.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

// Protobuf's mapping, except that durations may read like "5m", and that it
// refuses what that would silently misread: a key given twice, a null in a
// list.
absl::StatusOr<v1::JobSpec> JobFromJson(const std::string& text);

}  // namespace drover::cli
