// Reads the [folders.NAME] and [cron.NAME] tables of the configuration file.
#pragma once

#include <filesystem>

#include "server/config/config_values.h"

namespace drover::config {

// The tasks must already be in `settings`. Relative paths are resolved against
// `folder`.
absl::Status ReadFeeds(const toml::table& root,
                       const std::filesystem::path& folder, Settings& settings);

}  // namespace drover::config
