#include "server/config/settings.h"

#include <array>
#include <initializer_list>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "client/base/home.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/connection/address.h"
#include "drover/paths.h"
#include "server/channel/channel.h"
#include "server/config/host.h"
#include "server/model/size.h"
#include "server/model/validation.h"
#include "server/scheduler/options.h"
#include "server/store/postgres/connection.h"
#include "server/worker/options.h"

namespace drover {
namespace {

using config::Assign;
using config::Invalid;
using config::Prefixed;
using Text = const std::string&;
using enum Option::Type;
using enum Option::AppliesTo;

constexpr int kMaxLimbo = 65'536;

template <typename Value>
absl::StatusOr<Value> OneOf(
    Text text, std::initializer_list<std::pair<const char*, Value>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (absl::EqualsIgnoreCase(text, name)) return value;
    absl::StrAppend(&names, names.empty() ? "" : ", ", name);
  }
  return Invalid("must be one of " + names);
}

absl::StatusOr<std::string> NotEmpty(Text text) {
  if (text.empty()) return Invalid("is empty");
  return text;
}

absl::Status SetName(Text text, Settings& s) {
  s.fixed.name = text;
  if (ValidateName("", text).ok()) return absl::OkStatus();
  return Invalid(
      absl::StrCat("must be 1 to ", kMaxNameBytes, " bytes of printable text"));
}

absl::Status SetRouter(Text text, Settings& s) {
  s.fixed.router = text;
  return Prefixed("is wrong: ", MakeRouter(text).status());
}

absl::Status SetLease(Text text, Settings& s) {
  DROVER_ASSIGN_OR_RETURN(s.fixed.lease, ParseDuration(text));
  if (s.fixed.lease >= std::chrono::milliseconds(500)) return absl::OkStatus();
  return Invalid("must be at least 500ms");
}

absl::Status SetStore(Text text, Settings& s) {
  s.fixed.store_uri.clear();
  if (text == "sqlite" || text == "memory") {
    s.fixed.store = text == "sqlite" ? StoreKind::kSqlite : StoreKind::kMemory;
  } else if ((text.starts_with("postgresql://") ||
              text.starts_with("postgres://")) &&
             postgres::IsValidUri(text)) {
    s.fixed.store = StoreKind::kPostgres;
    s.fixed.store_uri = text;
  } else {
    // The message omits the text, which may contain a password.
    return Invalid(
        "must be sqlite, memory, or a well-formed postgresql:// URI, with any "
        "@ or / in its password percent-encoded");
  }
  return absl::OkStatus();
}

absl::Status SetAdvertise(Text text, Settings& s) {
  s.fixed.advertise = text;
  if (client::Address::Parse(text).ok()) return absl::OkStatus();
  return Invalid("must be HOST:PORT or unix:PATH");
}

absl::Status SetLabel(Text text, Settings& s) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) return Invalid("must be KEY=VALUE");
  return AddLabel(text.substr(0, equals), text.substr(equals + 1), s);
}

template <auto kField, auto kParse = NotEmpty>
absl::Status Set(Text text, Settings& s) {
  return Assign(s.fixed.*kField, kParse(text));
}

template <auto kField, auto kParse = NotEmpty>
absl::Status SetCredential(Text text, Settings& s) {
  return Assign(s.fixed.credentials.*kField, kParse(text));
}

absl::Status SetTokenFile(const char* scope, Text text, Settings& s) {
  return Assign(s.fixed.token_files[scope], NotEmpty(text));
}

absl::StatusOr<std::string> ParseClientScope(Text text) {
  return OneOf<std::string>(text, {{"admin", "admin"},
                                   {"submit", "submit"},
                                   {"read", "read"},
                                   {"worker", "worker"},
                                   {"none", ""}});
}

absl::StatusOr<bool> ParseSwitch(Text text) {
  return OneOf<bool>(text, {{"true", true}, {"false", false}});
}

// Every option, in the order of --help. A key appears twice if its meaning
// differs between a master and a worker.
const auto kOptions = std::to_array<Option>({
    {"data_dir", kPath, "DIR",
     "Holds the database and the socket (default: ~/.local/state/drover)",
     Set<&FixedSettings::data_dir>, kMaster},
    {"master", kText, "ADDR",
     "A master to work for, as unix:PATH or HOST:PORT; may be repeated",
     AddMaster, kWorker, /*is_flag_only=*/true},
    {"data_dir", kPath, "DIR",
     "Locked, so that only one worker runs with it (default: none)",
     Set<&FixedSettings::data_dir>, kWorker},
    {"store", kText, "NAME",
     "sqlite (default); memory, which keeps nothing; or postgresql://..., "
     "shared by replicas",
     SetStore, kMaster},
    {"store_password_file", kPath, "FILE",
     "PostgreSQL's password (default: as libpq finds it)",
     Set<&FixedSettings::store_password_file>, kMaster},
    {"encryption_key_file", kPath, "FILE",
     "Keys for jobs' environments (default: DATA_DIR/encryption.key, made if "
     "missing)",
     Set<&FixedSettings::encryption_key_file>, kMaster},
    {"advertise", kText, "HOST:PORT",
     "How other replicas reach this one (default: from --listen)", SetAdvertise,
     kMaster},
    {"listen", kText, "HOST:PORT",
     "Serve gRPC over TCP too, to callers with a token or a certificate",
     Set<&FixedSettings::listen, HostPort::Parse>, kMaster},
    {"allow_plaintext", kSwitch, "", "Let --listen be off loopback without TLS",
     Set<&FixedSettings::allow_plaintext, ParseSwitch>, kMaster},
    {"token_file", kPath, "FILE",
     "Tokens that may do all (default: DATA_DIR/token, made if missing)",
     SetCredential<&Credentials::token_file>, kMaster},
    {"read_token_file", kPath, "FILE", "Tokens that may only look",
     [](Text t, Settings& s) { return SetTokenFile("read", t, s); }, kMaster},
    {"submit_token_file", kPath, "FILE",
     "Tokens that may look, schedule, cancel and reschedule",
     [](Text t, Settings& s) { return SetTokenFile("submit", t, s); }, kMaster},
    {"worker_token_file", kPath, "FILE",
     "Tokens that may only join as a worker",
     [](Text t, Settings& s) { return SetTokenFile("worker", t, s); }, kMaster},
    {"token_file", kPath, "FILE",
     "The token for masters over TCP (default: $DROVER_TOKEN)",
     SetCredential<&Credentials::token_file>, kWorker},
    {"tls", kSwitch, "",
     "Use TLS to masters; every other --tls flag implies it",
     SetCredential<&Credentials::tls, ParseSwitch>, kWorker},
    {"tls_ca", kPath, "FILE",
     "The authority of the masters that it dials (default: the system's)",
     SetCredential<&Credentials::tls_ca>},
    {"tls_server_name", kText, "NAME",
     "The name in the masters' certificates (default: their hosts)",
     SetCredential<&Credentials::tls_server_name>},
    {"tls_cert", kPath, "FILE", "The certificate to present over TCP, as PEM",
     SetCredential<&Credentials::tls_cert>},
    {"tls_key", kPath, "FILE", "Its key", SetCredential<&Credentials::tls_key>},
    {"tls_client_ca", kPath, "FILE",
     "Require a client certificate that this authority has signed",
     Set<&FixedSettings::tls_client_ca>, kMaster},
    {"tls_client_scope", kText, "NAME",
     "What that alone allows: none (default), read, submit, worker or admin",
     Set<&FixedSettings::tls_client_scope, ParseClientScope>, kMaster},
    {"metrics_listen", kText, "HOST:PORT",
     "Serve /metrics, /healthz and /readyz",
     Set<&FixedSettings::metrics_listen, HostPort::Parse>},
    {"slots", kInteger, "N",
     "CPUs for jobs, which take one by default (default: those available)",
     [](Text t, Settings& s) {
       return Assign(s.slots, ParseCount(t, 0, kMaxSlots));
     }},
    {"memory", kQuantity, "SIZE",
     "Memory that jobs may reserve, such as 16G (default: what is available)",
     [](Text t, Settings& s) {
       return Assign(s.memory_bytes, ParseMemorySetting(t));
     }},
    {"gpus", kInteger, "N", "GPUs that jobs may reserve (default: those found)",
     [](Text t, Settings& s) {
       return Assign(s.gpus, ParseCount(t, 0, kMaxGpus));
     }},
    {"run_as", kText, "USER",
     "Run commands as this user (default: as droverd's)",
     [](Text t, Settings& s) { return Assign(s.run_as, NotEmpty(t)); }},
    {"allow_unconfined", kSwitch, "",
     "Run non-admins' commands even where they cannot be confined",
     [](Text t, Settings& s) {
       return Assign(s.allow_unconfined, ParseSwitch(t));
     }},
    {"max_limbo", kInteger, "N",
     "Stuck threads that may be replaced (default: 64 or 4 x slots)",
     [](Text t, Settings& s) {
       return Assign(s.fixed.max_limbo, ParseCount(t, 0, kMaxLimbo));
     }},
    {"name", kText, "NAME", "The worker's name (default: the host name)",
     SetName},
    {"label", kText, "K=V",
     "A label that jobs may require of their worker; may be repeated", SetLabel,
     kBoth, /*is_flag_only=*/true},
    {"stall_after", kDuration, "D",
     "STUCK after this long without progress (default: 5m; 0 is off)",
     [](Text t, Settings& s) {
       return Assign(s.catalog.defaults.stall_after, ParseDuration(t));
     },
     kMaster, true},
    {"stuck_after", kDuration, "D|auto",
     "STUCK after running this long, or once overdue (default: off)",
     [](Text t, Settings& s) { return SetStuckAfter(t, s.catalog.defaults); },
     kMaster, true},
    {"kill_grace", kDuration, "D",
     "From SIGTERM to SIGKILL when a job is stopped (default: 5s)",
     Set<&FixedSettings::kill_grace, ParseDuration>},
    {"leftover_limit", kDuration, "D",
     "How long a command's leftover processes may work on (default: 5m)",
     Set<&FixedSettings::leftover_limit, ParseDuration>},
    {"drain_grace", kDuration, "D",
     "Time for running jobs to finish at shutdown (default: 20s)",
     Set<&FixedSettings::drain_grace, ParseDuration>},
    {"router", kText, "NAME", "least-loaded (default), round-robin or single",
     SetRouter, kMaster},
    {"lease", kDuration, "D",
     "How long a worker may be away and keep its jobs (default: 60s)", SetLease,
     kMaster},
    {"batch_size", kInteger, "N",
     "The most jobs in one message to or from a worker (default: 4096)",
     [](Text t, Settings& s) {
       return Assign(s.fixed.batch_size, ParseCount(t, 1, kMaxCreditAhead));
     },
     kMaster},
    {"log_format", kText, "NAME", "text (default) or json",
     [](Text t, Settings& s) {
       return Assign(s.fixed.log_format,
                     OneOf<LogFormat>(t, {{"text", LogFormat::kText},
                                          {"json", LogFormat::kJson}}));
     }},
    {"log_level", kText, "NAME", "debug, info (default), warn or error",
     [](Text t, Settings& s) {
       return Assign(s.fixed.log_level,
                     OneOf<LogLevel>(t, {{"debug", LogLevel::kDebug},
                                         {"info", LogLevel::kInfo},
                                         {"warn", LogLevel::kWarn},
                                         {"warning", LogLevel::kWarn},
                                         {"error", LogLevel::kError}}));
     }},
});

}  // namespace

absl::Status config::Invalid(const std::string& message) {
  return absl::InvalidArgumentError(message);
}

absl::Status config::Prefixed(const std::string& prefix,
                              const absl::Status& status) {
  return {status.code(), absl::StrCat(prefix, status.message())};
}

Settings::Settings(Role role)
    : fixed{.role = role,
            .data_dir = role == Role::kMaster ? DefaultDataDir() : "",
            .name = HostName(),
            .router = SchedulerOptions().router,
            .lease = SchedulerOptions().lease,
            .batch_size = SchedulerOptions().batch_size},
      slots(AvailableCpus()) {}

absl::Status Option::Apply(const std::string& text, Settings& settings) const {
  const FixedSettings before = settings.fixed;
  absl::Status status = set(text, settings);
  if (settings.fixed != before) settings.fixed_texts[key] = text;
  settings.locations.erase(key);
  return status;
}

std::string Option::flag() const {
  return "--" + absl::StrReplaceAll(key, {{"_", "-"}});
}

std::vector<const Option*> OptionsFor(Role role) {
  std::vector<const Option*> options;
  for (const Option& option : kOptions) {
    if (option.applies_to != (role == Role::kMaster ? kWorker : kMaster))
      options.push_back(&option);
  }
  return options;
}

absl::StatusOr<std::filesystem::path> ParsePath(const std::string& text) {
  std::filesystem::path path = ExpandHome(text);
  if (path.native().starts_with('~')) {
    return Invalid(
        "begins with ~ and no user's name; for a file of that name, begin with "
        "./");
  }
  if (text.starts_with('$')) {
    return Invalid(
        "begins with $, but variables are not replaced; for the home folder, "
        "begin with ~/");
  }
  return path;
}

absl::StatusOr<int64_t> ParseMemorySetting(const std::string& text) {
  DROVER_ASSIGN_OR_RETURN(const int64_t bytes, ParseMemory(text));
  if (bytes <= kMaxMemoryBytes) return bytes;
  return Invalid(
      absl::StrCat("must be ", FormatSize(kMaxMemoryBytes), " at most"));
}

absl::Status SetStuckAfter(const std::string& text, PolicyChoices& choices) {
  // A flag replaces the file's choice, whichever of the two forms that has.
  choices.stuck_after.reset();
  choices.stuck_when_overdue.reset();
  if (text == "auto") {
    choices.stuck_when_overdue = true;
    return absl::OkStatus();
  }
  const absl::Status status = Assign(choices.stuck_after, ParseDuration(text));
  return status.ok()
             ? status
             : config::Invalid(absl::StrCat(status.message(), ", or auto"));
}

absl::Status AddMaster(const std::string& address, Settings& settings) {
  constexpr size_t kMaxMasters = 64;
  DROVER_RETURN_IF_ERROR(
      Prefixed("is wrong: ", client::Address::Parse(address).status()));
  settings.masters.insert(address);
  if (settings.masters.size() <= kMaxMasters) return absl::OkStatus();
  return Invalid("is past the limit of 64 masters");
}

absl::Status AddLabel(const std::string& key, const std::string& value,
                      Settings& settings) {
  settings.labels[key] = value;
  if (ValidateName("", key).ok() &&
      Printable(value, kMaxLabelValueBytes) == value &&
      settings.labels.size() <= kMaxLabels) {
    return absl::OkStatus();
  }
  return Invalid(
      "must be one of 64 labels at most, with a printable key of 1 to 256 "
      "bytes and a printable value of 4 KiB at most");
}

absl::Status CheckConsistent(const Settings& settings) {
  const FixedSettings& fixed = settings.fixed;
  const bool tls = !fixed.credentials.tls_cert.empty();
  if (fixed.role == Role::kWorker && settings.masters.empty())
    return Invalid(
        "a worker needs a master: give --master, or `masters` in the file");
  // $0, $1 and so on in `message` stand for `keys`. They are spelt as file keys
  // if the first one was set in the file, and otherwise as flags.
  const auto invalid = [&settings](const std::string& message,
                                   std::array<const char*, 4> keys) {
    const auto location = settings.locations.find(keys[0]);
    const bool in_file = location != settings.locations.end();
    const auto name = [&](size_t i) -> std::string {
      if (keys[i] == nullptr) return "";
      return in_file ? keys[i] : Option{.key = keys[i]}.flag();
    };
    return Invalid(absl::StrCat(
        in_file ? location->second + ": " : "",
        absl::Substitute(message, name(0), name(1), name(2), name(3))));
  };
  const bool has_key = !fixed.credentials.tls_key.empty();
  if (tls && !has_key) return invalid("$0 needs $1", {"tls_cert", "tls_key"});
  if (!tls && has_key) return invalid("$0 needs $1", {"tls_key", "tls_cert"});
  if (!tls && !fixed.tls_client_ca.empty())
    return invalid("$0 needs $1 and $2",
                   {"tls_client_ca", "tls_cert", "tls_key"});
  if (fixed.listen && !fixed.listen->IsLoopback() && !tls &&
      !fixed.allow_plaintext) {
    return invalid(
        "$0 is not a loopback address, and the token would cross the network "
        "unencrypted; give $1 and $2, or $3 if that network is safe",
        {"listen", "tls_cert", "tls_key", "allow_plaintext"});
  }
  return absl::OkStatus();
}

}  // namespace drover
