// Parses durations, counts and sizes as people write them in flags, the
// configuration and JSON. An error's message begins "must be", so that the
// caller can put the name of the setting before it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace drover {

// Reads a number of seconds, or numbers with units such as "500ms", "1h30m" or
// "7 days". The result is rounded up, and may be at most 100 years.
absl::StatusOr<std::chrono::microseconds> ParseDuration(
    const std::string& text);
// Reads a whole number from `least` to `most`, inclusive.
absl::StatusOr<int> ParseCount(const std::string& text, int least, int most);
// Reads a number of bytes, or a size such as "10GiB". The result is rounded up.
absl::StatusOr<int64_t> ParseSize(const std::string& text);

}  // namespace drover
