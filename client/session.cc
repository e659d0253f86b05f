#include "client/session.h"

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"

namespace drover::client {
namespace {

using std::chrono::milliseconds;

// How often Retry checks for a stop request or a deadline during an outage.
constexpr milliseconds kOutagePoll{50};
constexpr milliseconds kFirstPause{10};
constexpr milliseconds kLongestPause{1000};
// A kLong call that lasted this long had reached a working server, so its
// failure begins a new outage.
constexpr milliseconds kRecoveredAfter{1000};

}  // namespace

Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout) {
  if (!timeout || *timeout >= std::chrono::years(100)) return std::nullopt;
  return Clock::now() + *timeout;
}

std::string RandomName() {
  constexpr std::string_view kAlphabet = "0123456789abcdefghjkmnpqrstvwxyz";
  std::random_device random;
  std::string name(20, '0');
  for (char& c : name) c = kAlphabet[random() % kAlphabet.size()];
  return name;
}

Session::Session(Address address, ClientOptions options,
                 const Connection& connection)
    : address_(std::move(address)),
      options_(std::move(options)),
      transport_(connection) {}

std::string Session::NextRequestId() {
  return absl::StrFormat("%s-%012x", request_prefix_, requests_++);
}

absl::Status Session::Retry(Lifetime lifetime, const std::stop_token& stop,
                            const std::function<absl::Status()>& call,
                            Deadline deadline) const {
  const Connection& connection = transport_.connection();
  bool in_outage = false;
  Deadline give_up;
  milliseconds pause = kFirstPause;
  for (size_t tries = 1;; ++tries) {
    const Clock::time_point began = Clock::now();
    absl::Status status = call();
    if (!absl::IsUnavailable(status)) return status;
    // Try each of the server's addresses before calling it an outage.
    if (tries < connection.address_count()) continue;

    if (!in_outage || (lifetime == Lifetime::kLong &&
                       Clock::now() - began > kRecoveredAfter)) {
      in_outage = true;
      give_up = DeadlineAfter(options_.patience);
      pause = kFirstPause;
      if (options_.on_outage) options_.on_outage(status);
    }
    const Clock::time_point next_try = Clock::now() + pause;
    do {
      const Clock::time_point now = Clock::now();
      if (stop.stop_requested()) return absl::CancelledError("stop requested");
      if (give_up && now >= *give_up) return status;
      if (deadline && now >= *deadline) {
        return absl::DeadlineExceededError(
            "the timeout passed while the server was away");
      }
      std::this_thread::sleep_until(std::min(next_try, now + kOutagePoll));
    } while (Clock::now() < next_try ||
             !connection.AwaitConnected(Clock::now() + kOutagePoll));
    pause = std::min(2 * pause, kLongestPause);
  }
}

absl::Status Session::AwaitServer(const std::stop_token& stop) const {
  return Retry(Lifetime::kBrief, stop, [this] {
    if (transport_.TryConnect()) return absl::OkStatus();
    return absl::UnavailableError("no server answers at " + address_.text);
  });
}

}  // namespace drover::client
