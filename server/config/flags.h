// droverd's command line.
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
  // The defaults, then the file as it is now, then the flags.
  absl::StatusOr<Settings> LoadSettings() const;

  Role role = Role::kMaster;
  // Unless the file says otherwise.
  bool allow_commands = true;
  // Where the process started. Relative paths in flags count from here, even
  // after it has been removed or made anew.
  std::filesystem::path start_folder;
  // Empty for none.
  std::filesystem::path config;
  bool check = false;
  // Copy the data folder's store to PostgreSQL, and exit.
  bool copy = false;
  std::vector<std::pair<const Option*, std::string>> values;
};

// Or, after printing help or an error, the exit code.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace drover
