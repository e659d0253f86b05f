#include "client/cli/connect.h"

#include <atomic>
#include <memory>

#include "absl/strings/str_cat.h"

namespace drover::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kBriefPatience{30};
// Every open call notices the same outage, and one notice is enough.
constexpr std::chrono::seconds kBetweenNotices{5};

}  // namespace

absl::StatusOr<client::Client> Connect(const Invocation& invocation,
                                       Console& console, Patience patience) {
  client::ClientOptions options{.address = invocation.server,
                                .credentials = invocation.credentials};
  if (patience == Patience::kNone) {
    options.patience = std::chrono::seconds(0);
    return client::Client::Connect(std::move(options));
  }
  if (patience == Patience::kBrief) options.patience = kBriefPatience;
  const auto quiet_until = std::make_shared<std::atomic<Clock::time_point>>();
  options.on_outage = [&console, quiet_until](const absl::Status& cause) {
    const Clock::time_point now = Clock::now();
    if (now < quiet_until->exchange(now + kBetweenNotices)) return;
    console.Say(absl::StrCat("lost the server (", cause.message(),
                             "); waiting for it to come back"));
  };
  return client::Client::Connect(std::move(options));
}

}  // namespace drover::cli
