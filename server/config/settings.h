// Everything that an operator can set, and the table of options that the flags
// and the file share. docs/configuration.md describes each setting.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/host_port.h"
#include "client/base/quantities.h"
#include "drover/credentials.h"
#include "server/feeds/options.h"
#include "server/log/log.h"
#include "server/model/catalog.h"

namespace drover {

enum class StoreKind { kSqlite, kMemory, kPostgres };

// A process in the master role also has a built-in worker.
enum class Role { kMaster, kWorker };

// The settings that a reload cannot change.
struct FixedSettings {
  Role role = Role::kMaster;
  // May be empty for a worker.
  std::filesystem::path data_dir;
  StoreKind store = StoreKind::kSqlite;
  // These three apply only to PostgreSQL.
  std::string store_uri;
  std::filesystem::path store_password_file;
  std::string advertise;
  // If empty, the key file in the data folder is used.
  std::filesystem::path encryption_key_file;
  std::optional<HostPort> listen;
  bool allow_plaintext = false;
  // For a worker, how it connects to its masters. For a master, `token_file`
  // has the admin tokens, and the rest is its certificate and how it verifies
  // other replicas.
  Credentials credentials;
  // The other token files, by scope: "read", "submit" or "worker".
  std::map<std::string, std::filesystem::path> token_files;
  std::filesystem::path tls_client_ca;
  // The name of the scope that a client certificate grants, or empty for none.
  std::string tls_client_scope;
  std::optional<HostPort> metrics_listen;
  std::optional<int> max_limbo;
  std::string name;
  Duration kill_grace = std::chrono::seconds(5);
  Duration leftover_limit = std::chrono::minutes(5);
  Duration drain_grace = std::chrono::seconds(20);
  std::string router;
  Duration lease{0};
  int batch_size = 0;
  LogFormat log_format = LogFormat::kText;
  LogLevel log_level = LogLevel::kInfo;

  bool operator==(const FixedSettings&) const = default;
};

struct Settings {
  // Sets every default for this machine.
  explicit Settings(Role role = Role::kMaster);

  FixedSettings fixed;
  int slots = 0;
  // If these are not set, the worker has what it finds on the machine.
  std::optional<int64_t> memory_bytes;
  std::optional<int> gpus;
  // The name or number of the user that jobs run as, or empty for this one.
  std::string run_as;
  // Whether confined jobs may run where they cannot be confined.
  bool allow_unconfined = false;
  // The absolute path of the file that was read, or empty.
  std::filesystem::path config_file;
  // The text of each option that has changed `fixed`, by key. A reload compares
  // these to name the settings that need a restart.
  std::map<std::string, std::string> fixed_texts;
  // The "FILE:LINE" of each option that was set in the file, by key.
  std::map<std::string, std::string> locations;
  std::set<std::string> masters;
  std::map<std::string, std::string> labels;
  std::vector<std::string> pass_env;
  Catalog catalog;
  std::map<std::string, TaskTemplate> templates;
  feeds::FeedOptions feeds;
};

// A setting that is both a command-line flag and a key in the file.
struct Option {
  enum class Type { kText, kPath, kDuration, kInteger, kQuantity, kSwitch };
  enum class AppliesTo { kBoth, kMaster, kWorker };

  const char* key;
  Type type;
  const char* placeholder;
  const char* help;
  // Parses and stores a value. An error's message is written to follow the
  // option's name: "must be ...".
  absl::Status (*set)(const std::string& text, Settings& settings);
  AppliesTo applies_to = AppliesTo::kBoth;
  // True if the file spells the setting differently: under [defaults], or as a
  // list or a table.
  bool is_flag_only = false;

  // Calls `set`, updates `fixed_texts` and clears the option's location.
  absl::Status Apply(const std::string& text, Settings& settings) const;
  // The key as a flag, such as "--data-dir".
  std::string flag() const;
};

std::vector<const Option*> OptionsFor(Role role);

// Expands a leading ~ in a path, and refuses a leading $. In this function and
// the next four, an error's message is written to follow the setting's name.
absl::StatusOr<std::filesystem::path> ParsePath(const std::string& text);

absl::Status AddMaster(const std::string& address, Settings& settings);
absl::Status AddLabel(const std::string& key, const std::string& value,
                      Settings& settings);
// Reads an amount of memory, up to the limit.
absl::StatusOr<int64_t> ParseMemorySetting(const std::string& text);
// Takes a duration, or "auto" for a job that is stuck once it is overdue.
absl::Status SetStuckAfter(const std::string& text, PolicyChoices& choices);

// Checks the rules that involve more than one setting. An error about a value
// from the file begins with "FILE:LINE:".
absl::Status CheckConsistent(const Settings& settings);

namespace config {

// Write `message` to follow the name of the setting: "must be ...".
absl::Status Invalid(const std::string& message);
// Puts `prefix` before an error's message. An OK status stays OK.
absl::Status Prefixed(const std::string& prefix, const absl::Status& status);

template <typename Field, typename Value>
absl::Status Assign(Field& field, absl::StatusOr<Value> value) {
  if (!value.ok()) return value.status();
  field = *std::move(value);
  return absl::OkStatus();
}

}  // namespace config
}  // namespace drover
