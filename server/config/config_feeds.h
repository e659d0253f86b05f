// The [folders.NAME] and [cron.NAME] tables of the TOML file.
#pragma once

#include <filesystem>

#include "server/config/config_values.h"

namespace drover::config {

// `settings` must have its tasks already. Relative paths begin at `folder`.
absl::Status ReadFeeds(const toml::table& root,
                       const std::filesystem::path& folder, Settings& settings);

}  // namespace drover::config
