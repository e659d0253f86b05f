// The packed format holds many Protobuf messages in one string, each preceded
// by its length as a varint. Two packed strings can be concatenated, so a store
// can append to a row without reading it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"

namespace drover {

// Appends `message` to `packed`, and returns a view of the added bytes.
std::string_view Pack(const google::protobuf::MessageLite& message,
                      std::string& packed);
std::string_view Pack(std::string_view message, std::string& packed);

// Returns a view of each message in `packed`, or DATA_LOSS if it is truncated.
absl::StatusOr<std::vector<std::string_view>> Unpack(std::string_view packed);

// Parses stored bytes into `message`, or returns DATA_LOSS.
absl::Status ParseStored(std::string_view bytes,
                         google::protobuf::MessageLite& message);

}  // namespace drover
