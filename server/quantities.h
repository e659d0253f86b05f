// Amounts as an operator writes them. An error's message follows the name of
// the setting.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "server/model/time.h"

namespace drover {

// "500ms" or "1h30m".
absl::StatusOr<Duration> ParseDuration(const std::string& text);
absl::StatusOr<int> ParseCount(const std::string& text, int least, int most);
// A number of bytes, or a size such as "10GiB". Rounded up.
absl::StatusOr<int64_t> ParseSize(const std::string& text);

}  // namespace drover
