// The TOML configuration.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/config/settings.h"

namespace drover {

// Changes what the file sets. An error begins "FILE:LINE:", and leaves
// `settings` half changed.
absl::Status ReadConfigFile(const std::filesystem::path& file,
                            Settings& settings);

}  // namespace drover
