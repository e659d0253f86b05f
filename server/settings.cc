#include "server/settings.h"

#include <array>
#include <initializer_list>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "drover/paths.h"
#include "server/host.h"
#include "server/model/limits.h"
#include "server/model/validation.h"
#include "server/scheduler/scheduler.h"
#include "server/worker/options.h"

namespace drover {
namespace {

using Text = const std::string&;
using enum Option::Type;

constexpr int kMaxLimbo = 65'536;

template <typename Field, typename Value>
absl::Status Store(Field& field, absl::StatusOr<Value> value) {
  if (value.ok()) field = *std::move(value);
  return value.status();
}

template <typename Value>
absl::StatusOr<Value> OneOf(
    Text text, std::initializer_list<std::pair<const char*, Value>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (text == name) return value;
    absl::StrAppend(&names, names.empty() ? "" : ", ", name);
  }
  return absl::InvalidArgumentError(absl::StrCat("must be one of ", names));
}

absl::StatusOr<std::string> NotEmpty(Text text) {
  if (text.empty()) return absl::InvalidArgumentError("is empty");
  return text;
}

absl::Status SetName(Text text, Settings& s) {
  s.fixed.name = text;
  if (ValidateName("", text).ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("must be 1 to ", kMaxNameBytes, " bytes of printable text"));
}

absl::Status SetRouter(Text text, Settings& s) {
  s.fixed.router = text;
  const absl::Status known = MakeRouter(text).status();
  return {known.code(), absl::StrCat("is wrong: ", known.message())};
}

absl::Status SetLease(Text text, Settings& s) {
  const absl::Status parsed = Store(s.fixed.lease, ParseDuration(text));
  if (!parsed.ok() || s.fixed.lease >= std::chrono::milliseconds(500))
    return parsed;
  return absl::InvalidArgumentError("must be at least 500ms");
}

const auto kOptions = std::to_array<Option>({
    {"data_dir", kPath, "DIR",
     "Holds the database and the socket (default: ~/.local/state/drover)",
     [](Text t, Settings& s) { return Store(s.fixed.data_dir, NotEmpty(t)); }},
    {"store", kText, "NAME",
     "sqlite (default), or memory, which keeps nothing across a restart",
     [](Text t, Settings& s) {
       return Store(s.fixed.store,
                    OneOf<StoreKind>(t, {{"sqlite", StoreKind::kSqlite},
                                         {"memory", StoreKind::kMemory}}));
     }},
    {"listen", kText, "HOST:PORT",
     "Serve gRPC over TCP too, to callers with the token",
     [](Text t, Settings& s) {
       return Store(s.fixed.listen, Address::Parse(t));
     }},
    {"allow_plaintext", kSwitch, "", "Let --listen be off loopback without TLS",
     [](Text t, Settings& s) {
       return Store(s.fixed.allow_plaintext,
                    OneOf<bool>(t, {{"true", true}, {"false", false}}));
     }},
    {"token_file", kPath, "FILE",
     "The token for --listen (default: DATA_DIR/token, made if missing)",
     [](Text t, Settings& s) {
       return Store(s.fixed.token_file, NotEmpty(t));
     }},
    {"metrics_listen", kText, "HOST:PORT",
     "Serve /metrics, /healthz and /readyz",
     [](Text t, Settings& s) {
       return Store(s.fixed.metrics_listen, Address::Parse(t));
     }},
    {"slots", kInteger, "N",
     "Jobs to run at once (default: the CPUs available)",
     [](Text t, Settings& s) {
       return Store(s.slots, ParseCount(t, 0, kMaxSlots));
     }},
    {"max_limbo", kInteger, "N",
     "Stuck threads that may be replaced (default: 64 or 4 x slots)",
     [](Text t, Settings& s) {
       return Store(s.fixed.max_limbo, ParseCount(t, 0, kMaxLimbo));
     }},
    {"name", kText, "NAME", "The worker's name (default: the host name)",
     SetName},
    {"stall_after", kDuration, "D",
     "STUCK after this long without progress (default: 5m; 0 is off)",
     [](Text t, Settings& s) {
       return Store(s.catalog.defaults.stall_after, ParseDuration(t));
     },
     true},
    {"stuck_after", kDuration, "D",
     "STUCK after running this long (default: off)",
     [](Text t, Settings& s) {
       return Store(s.catalog.defaults.stuck_after, ParseDuration(t));
     },
     true},
    {"kill_grace", kDuration, "D",
     "From SIGTERM to SIGKILL when a job is stopped (default: 5s)",
     [](Text t, Settings& s) {
       return Store(s.fixed.kill_grace, ParseDuration(t));
     }},
    {"drain_grace", kDuration, "D",
     "Time for running jobs to finish at shutdown (default: 20s)",
     [](Text t, Settings& s) {
       return Store(s.fixed.drain_grace, ParseDuration(t));
     }},
    {"router", kText, "NAME", "least-loaded (default), round-robin or single",
     SetRouter},
    {"lease", kDuration, "D",
     "How long a worker may be away and keep its jobs (default: 60s)",
     SetLease},
    {"log_format", kText, "NAME", "text (default) or json",
     [](Text t, Settings& s) {
       return Store(s.fixed.log_format,
                    OneOf<LogFormat>(t, {{"text", LogFormat::kText},
                                         {"json", LogFormat::kJson}}));
     }},
    {"log_level", kText, "NAME", "debug, info (default), warn or error",
     [](Text t, Settings& s) {
       return Store(s.fixed.log_level,
                    OneOf<LogLevel>(t, {{"debug", LogLevel::kDebug},
                                        {"info", LogLevel::kInfo},
                                        {"warn", LogLevel::kWarn},
                                        {"error", LogLevel::kError}}));
     }},
});

}  // namespace

Settings::Settings()
    : fixed{.data_dir = DefaultDataDir(),
            .name = HostName(),
            .router = SchedulerOptions().router,
            .lease = SchedulerOptions().lease},
      slots(AvailableCpus()) {}

std::string Option::flag() const {
  return "--" + absl::StrReplaceAll(key, {{"_", "-"}});
}

std::span<const Option> Options() { return kOptions; }

absl::StatusOr<Duration> ParseDuration(const std::string& text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration) ||
      duration < absl::ZeroDuration() ||
      duration > absl::FromChrono(kMaxDuration)) {
    return absl::InvalidArgumentError(
        "must be a duration from 0 to 100 years, such as 500ms or 1h30m");
  }
  return absl::ToChronoMicroseconds(
      absl::Ceil(duration, absl::Microseconds(1)));
}

absl::StatusOr<int> ParseCount(const std::string& text, int least, int most) {
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= least && count <= most)
    return count;
  return absl::InvalidArgumentError(
      absl::StrCat("must be a whole number from ", least, " to ", most));
}

absl::Status CheckConsistent(const Settings& settings) {
  const FixedSettings& fixed = settings.fixed;
  if (fixed.listen && !fixed.listen->IsLoopback() && !fixed.allow_plaintext) {
    return absl::InvalidArgumentError(absl::StrCat(
        fixed.listen->ToString(),
        " is not a loopback address, and the token would cross the network "
        "unencrypted; pass --allow-plaintext if that network is safe"));
  }
  return absl::OkStatus();
}

}  // namespace drover
