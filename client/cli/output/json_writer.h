// Protobuf's JSON mapping, written straight from a message. Protobuf 3.21's own
// printer looks up every type anew for each message, and is many times slower.
#pragma once

#include <string>

#include "google/protobuf/message.h"

namespace drover::cli {

// With the proto's field names and its defaults. Of the well-known types it
// knows Timestamp and Duration. False if one of those is out of range.
bool AppendJson(const google::protobuf::Message& message, std::string& json);

}  // namespace drover::cli
