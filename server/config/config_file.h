// Reads the TOML configuration file.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/config/settings.h"

namespace drover {

// Applies the file's values to `settings`. An error in the content begins with
// "FILE:LINE:", and may leave `settings` partly changed.
absl::Status ReadConfigFile(const std::filesystem::path& file,
                            Settings& settings);

}  // namespace drover
