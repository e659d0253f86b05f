#include "client/cli/commands/connect.h"

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/base/starting.h"
#include "client/connection/connection.h"
#include "client/connection/environment.h"

namespace drover::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kBriefPatience{30};
// Every open call sees the same outage, so warnings this close together are
// dropped.
constexpr std::chrono::seconds kBetweenWarnings{5};

// Connects, and retries for a second if the address is a Unix socket. After
// `droverd &`, the next command may run before the server has made its socket.
absl::StatusOr<client::Client> ConnectOnceStarted(
    const client::ClientOptions& options) {
  constexpr std::chrono::milliseconds kPause{100};
  const std::string address =
      options.address.empty() ? GetEnv("DROVER_SERVER") : options.address;
  int pauses = address.empty() || address.starts_with("unix:") ? 10 : 0;
  while (true) {
    const Clock::time_point began = Clock::now();
    auto client = client::Client::Connect(options);
    // Only a quick refusal is retried, because a server that hangs has started.
    const bool timed_out = Clock::now() - began > client::kConnectTimeout / 2;
    if (!absl::IsUnavailable(client.status())) return client;
    if (timed_out || pauses-- == 0) {
      return absl::UnavailableError(absl::StrCat(
          client.status().message(),
          "; start a server with `droverd`, or name one with --server or "
          "DROVER_SERVER"));
    }
    std::this_thread::sleep_for(kPause);
  }
}

}  // namespace

absl::StatusOr<client::Client> Connect(const Invocation& invocation,
                                       Console& console, Patience patience) {
  client::ClientOptions options{.address = invocation.server,
                                .credentials = invocation.credentials};
  if (patience == Patience::kNone) {
    options.patience = std::chrono::seconds(0);
    return ConnectOnceStarted(options);
  }
  if (patience != Patience::kEndless) options.patience = kBriefPatience;
  if (patience == Patience::kExpectant) return ConnectOnceStarted(options);
  const auto quiet_until = std::make_shared<std::atomic<Clock::time_point>>();
  options.on_outage = [&console, quiet_until](const absl::Status& cause) {
    const Clock::time_point now = Clock::now();
    if (now < quiet_until->exchange(now + kBetweenWarnings)) return;
    if (absl::StrContains(cause.message(), client::kServerIsStarting))
      return console.Say("the server is starting; waiting for it");
    console.Say(absl::StrCat("lost the server (", cause.message(),
                             "); waiting for it to come back"));
  };
  return ConnectOnceStarted(options);
}

}  // namespace drover::cli
