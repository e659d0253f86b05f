// Amounts as people write them in flags, the configuration and JSON. An error's
// message follows the name of the setting: "must be ...".
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace drover {

// A number of seconds, or numbers with units such as "500ms", "1h30m" or
// "7 days". It is at most 100 years, and is rounded up.
absl::StatusOr<std::chrono::microseconds> ParseDuration(
    const std::string& text);
absl::StatusOr<int> ParseCount(const std::string& text, int least, int most);
// A number of bytes, or a size such as "10GiB". It is rounded up.
absl::StatusOr<int64_t> ParseSize(const std::string& text);

}  // namespace drover
