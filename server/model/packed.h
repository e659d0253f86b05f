// Many messages in one string, each behind its length as a varint. Joining two
// such strings gives a third, so a store can append to one without reading it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"

namespace drover {

// Returns the bytes that it added.
std::string_view Pack(const google::protobuf::MessageLite& message,
                      std::string& packed);

// The same, for one that is already serialized.
std::string_view Pack(std::string_view message, std::string& packed);

// Each message's bytes, as views of `packed`. DATA_LOSS if it is cut short.
absl::StatusOr<std::vector<std::string_view>> Unpack(std::string_view packed);

// DATA_LOSS if the stored bytes are not such a message.
absl::Status ParseStored(std::string_view bytes,
                         google::protobuf::MessageLite& message);

}  // namespace drover
