// Everything that an operator can set. docs/configuration.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/address.h"
#include "server/log/log.h"
#include "server/model/catalog.h"

namespace drover {

enum class StoreKind { kSqlite, kMemory };

// What a reload cannot change.
struct FixedSettings {
  std::filesystem::path data_dir;
  StoreKind store = StoreKind::kSqlite;
  std::optional<Address> listen;
  bool allow_plaintext = false;
  // Empty for the data folder's own.
  std::filesystem::path token_file;
  std::optional<Address> metrics_listen;
  std::optional<int> max_limbo;
  std::string name;
  Duration kill_grace = std::chrono::seconds(5);
  Duration drain_grace = std::chrono::seconds(20);
  std::string router;
  Duration lease{0};
  LogFormat log_format = LogFormat::kText;
  LogLevel log_level = LogLevel::kInfo;

  bool operator==(const FixedSettings&) const = default;
};

struct Settings {
  // With every default, for this machine.
  Settings();

  FixedSettings fixed;
  int slots = 0;
  std::vector<std::string> pass_env;
  Catalog catalog;
  std::map<std::string, TaskTemplate> templates;
};

// A setting that is both a flag and a key of the file.
struct Option {
  enum class Type { kText, kPath, kDuration, kInteger, kSwitch };

  const char* key;
  Type type;
  const char* placeholder;
  const char* help;
  // An error's message follows the option's name: "must be ...".
  absl::Status (*set)(const std::string& text, Settings& settings);
  // The file has it under [defaults] instead.
  bool is_policy = false;

  // "--data-dir".
  std::string flag() const;
};

std::span<const Option> Options();

// Their errors' messages follow a name, too.
absl::StatusOr<Duration> ParseDuration(const std::string& text);
absl::StatusOr<int> ParseCount(const std::string& text, int least, int most);

// Checks what takes more than one setting to get wrong.
absl::Status CheckConsistent(const Settings& settings);

}  // namespace drover
