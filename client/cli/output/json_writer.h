// Writes a Protobuf message as JSON, in Protobuf's standard mapping. It exists
// because Protobuf 3.21's own printer looks up every type again for each
// message, and is many times slower.
#pragma once

#include <string>

#include "google/protobuf/message.h"

namespace drover::cli {

// Returns one line of JSON, ending in a newline. Fields have their names from
// the .proto file, and those without presence are written even if they have the
// default value. Timestamp and Duration are the only well-known types that are
// supported. If a value of either is out of range, the line has only an
// "error".
std::string JsonLine(const google::protobuf::Message& message);

}  // namespace drover::cli
