// Parses one line of JSON, with error messages that tell the user what to fix.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/struct.pb.h"

namespace drover::cli {

// `line` must be one JSON object in UTF-8, with no key twice in any object.
absl::StatusOr<google::protobuf::Struct> ParseJsonObject(
    const std::string& line);

}  // namespace drover::cli
