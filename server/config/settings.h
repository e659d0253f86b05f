// Everything that an operator can set. docs/configuration.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/base/quantities.h"
#include "drover/credentials.h"
#include "server/config/listen_address.h"
#include "server/daemon/secrets.h"
#include "server/feeds/options.h"
#include "server/log/log.h"
#include "server/model/catalog.h"

namespace drover {

enum class StoreKind { kSqlite, kMemory, kPostgres };

// A master has a pool of its own as well.
enum class Role { kMaster, kWorker };

// What a reload cannot change.
struct FixedSettings {
  Role role = Role::kMaster;
  // A worker needs none.
  std::filesystem::path data_dir;
  StoreKind store = StoreKind::kSqlite;
  // These three are for kPostgres.
  std::string store_uri;
  std::filesystem::path store_password_file;
  std::string advertise;
  // Empty for the data folder's own.
  std::filesystem::path encryption_key_file;
  std::optional<ListenAddress> listen;
  bool allow_plaintext = false;
  // A worker's own. AppliesTo a master, `token_file` has its admin tokens, and
  // the rest is its certificate and how it checks other replicas'.
  Credentials credentials;
  // Of the other scopes.
  TokenFiles token_files;
  std::filesystem::path tls_client_ca;
  std::optional<Scope> tls_client_scope;
  std::optional<ListenAddress> metrics_listen;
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
  // With every default, for this machine.
  explicit Settings(Role role = Role::kMaster);

  FixedSettings fixed;
  int slots = 0;
  // The text of each option that has changed `fixed`, by its key.
  std::map<std::string, std::string> fixed_texts;
  // "FILE:LINE" of each option whose value is the file's, by its key.
  std::map<std::string, std::string> locations;
  std::set<std::string> masters;
  std::map<std::string, std::string> labels;
  std::vector<std::string> pass_env;
  Catalog catalog;
  std::map<std::string, TaskTemplate> templates;
  feeds::FeedOptions feeds;
};

// A setting that is both a flag and a key of the file.
struct Option {
  enum class Type { kText, kPath, kDuration, kInteger, kSwitch };
  enum class AppliesTo { kBoth, kMaster, kWorker };

  const char* key;
  Type type;
  const char* placeholder;
  const char* help;
  // An error's message follows the option's name: "must be ...".
  absl::Status (*set)(const std::string& text, Settings& settings);
  AppliesTo applies_to = AppliesTo::kBoth;
  // The file has it in another form: under [defaults], or as a list or a table.
  bool is_flag_only = false;

  // Calls `set`, and keeps `fixed_texts`. The value then has no place.
  absl::Status Apply(const std::string& text, Settings& settings) const;
  // "--data-dir".
  std::string flag() const;
};

std::vector<const Option*> OptionsFor(Role role);

// A path as an operator writes it, with a leading ~ replaced. An error's
// message follows the setting's name.
absl::StatusOr<std::filesystem::path> ParsePath(const std::string& text);

// These add one, and their errors' messages follow a name.
absl::Status AddMaster(const std::string& address, Settings& settings);
absl::Status AddLabel(const std::string& key, const std::string& value,
                      Settings& settings);

// Checks what takes more than one setting to get wrong. An error about a value
// from the file begins "FILE:LINE:".
absl::Status CheckConsistent(const Settings& settings);

}  // namespace drover
