// Parses droverd's command line.
#pragma once

#include <filesystem>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/settings.h"

namespace drover {

inline constexpr int kExitMisuse = 2;

struct Flags {
  // Applies the defaults, then the file, then the flags. Each call reads the
  // file again.
  absl::StatusOr<Settings> LoadSettings() const;

  Role role = Role::kMaster;
  // The default for `allow_commands`, which the file may override.
  bool allow_commands = true;
  // The working folder at start-up. Relative paths in flags are resolved
  // against this path, even if the folder has since been removed or replaced.
  std::filesystem::path start_folder;
  std::filesystem::path config;
  // --check: validate the configuration and exit.
  bool check = false;
  // `droverd copy`: copy the data folder's store to PostgreSQL and exit.
  bool copy = false;
  // The options that were given, in order, with their text.
  std::vector<std::pair<const Option*, std::string>> values;
};

// Returns the flags, or an exit code if it has printed help or an error.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace drover
