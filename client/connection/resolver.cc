#include "client/connection/resolver.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/base/host_port.h"

namespace drover::client {
namespace {

constexpr std::chrono::seconds kBetweenLookups{1};

absl::string_view FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return "";
}

// Whether gRPC, by its own rules, would reach `host` through a proxy.
bool HasProxyInEnvironment(const std::string& host) {
  if (FirstVariable({"grpc_proxy", "https_proxy", "http_proxy"}).empty())
    return false;
  for (const absl::string_view suffix :
       absl::StrSplit(FirstVariable({"no_grpc_proxy", "no_proxy"}), ',',
                      absl::SkipWhitespace())) {
    if (absl::EndsWithIgnoreCase(host, absl::StripAsciiWhitespace(suffix)))
      return false;
  }
  return true;
}

// Returns a gRPC target for each of the host's addresses, or none on an error.
std::vector<std::string> LookUp(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), nullptr, &hints, &found) != 0)
    return {};
  std::vector<std::string> targets;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, ip.data(), ip.size(),
                    nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    const HostPort numeric{ip.data(), static_cast<uint16_t>(address.port)};
    const auto parsed = Address::Parse(numeric.ToString());
    if (parsed.ok()) targets.push_back(parsed->target);
  }
  freeaddrinfo(found);
  return targets;
}

}  // namespace

Resolver::Resolver(Address address, Proxy proxy)
    : address_(std::move(address)),
      uses_proxy_(proxy == Proxy::kFromEnvironment &&
                  address_.kind == Address::Kind::kRemote &&
                  HasProxyInEnvironment(address_.host)),
      needs_lookup_(address_.kind != Address::Kind::kUnix && !uses_proxy_ &&
                    LookUp(address_, AI_NUMERICHOST).empty()) {
  if (!needs_lookup_) candidates_.push_back({address_.target});
}

std::vector<Resolver::Candidate> Resolver::Candidates(
    std::chrono::milliseconds limit) {
  MutexLock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (needs_lookup_ && !lookup_.valid() && now >= next_lookup_) BeginLookup();
  if (const auto first = lookup_; first.valid() && candidates_.empty()) {
    lock.unlock();
    first.wait_for(limit);
    lock.lock();
  }
  if (lookup_.valid() &&
      lookup_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    UpdateCandidates(std::exchange(lookup_, {}).get());
  }
  return candidates_;
}

// The thread is detached because getaddrinfo cannot be interrupted.
void Resolver::BeginLookup() {
  std::packaged_task<std::vector<std::string>()> task(
      [address = address_] { return LookUp(address, 0); });
  auto result = task.get_future();
  try {
    std::thread(std::move(task)).detach();
    lookup_ = std::move(result);
  } catch (const std::system_error&) {
    UpdateCandidates({});
  }
}

void Resolver::UpdateCandidates(const std::vector<std::string>& targets) {
  next_lookup_ = std::chrono::steady_clock::now() + kBetweenLookups;
  if (targets.empty()) {
    // Keep the known addresses. If there are none, pass gRPC the name itself,
    // so that a call reports why the name does not resolve.
    if (candidates_.empty()) candidates_.push_back({address_.target});
    return;
  }
  std::erase_if(candidates_, [&targets](const Candidate& known) {
    return std::ranges::count(targets, known.target) == 0;
  });
  for (const std::string& target : targets) {
    if (std::ranges::count(candidates_, target, &Candidate::target) == 0)
      candidates_.push_back({target});
  }
  std::ranges::stable_sort(candidates_, {}, &Candidate::tried);
}

void Resolver::NoteTried(const std::string& target) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(candidates_, target, &Candidate::target);
  if (found == candidates_.end()) return;
  found->tried = true;
  std::rotate(found, found + 1, candidates_.end());
}

size_t Resolver::size() const {
  const MutexLock lock(mutex_);
  return candidates_.size();
}

}  // namespace drover::client
