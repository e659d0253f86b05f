#include "client/connection/address.h"

#include <arpa/inet.h>
#include <sys/un.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/base/home.h"
#include "client/base/host_port.h"

namespace drover::client {
namespace {

std::string PercentEncode(absl::string_view text, absl::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains(keep, c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

// Whether a connection to `host` stays on this machine. This is wider than
// HostPort::IsLoopback: for example, listening on 0.0.0.0 is open to the
// network, but connecting to it is not.
bool ReachesThisMachine(absl::string_view host) {
  const auto is_loopback = [](const uint8_t* v4) {
    return v4[0] == 127 || (v4[0] | v4[1] | v4[2] | v4[3]) == 0;
  };
  absl::ConsumeSuffix(&host, ".");
  const std::string name = absl::AsciiStrToLower(host);
  in6_addr ip{};
  if (inet_pton(AF_INET, name.c_str(), ip.s6_addr) == 1) {
    return is_loopback(ip.s6_addr);
  }
  if (inet_pton(AF_INET6, name.c_str(), &ip) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip) ||
           (IN6_IS_ADDR_V4MAPPED(&ip) && is_loopback(&ip.s6_addr[12]));
  }
  return name == "localhost" || name.ends_with(".localhost");
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const absl::Status malformed = absl::InvalidArgumentError(absl::StrFormat(
      "the server's address must be unix:PATH or HOST:PORT, not \"%s\"", text));

  if (absl::string_view rest = text; absl::ConsumePrefix(&rest, "unix:")) {
    while (absl::StartsWith(rest, "//")) rest.remove_prefix(1);
    const std::string path = ExpandHome(std::string(rest));
    if (path.empty()) return malformed;
    constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;
    if (path.size() > kMaxPathBytes) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "a socket's path may have at most %d bytes, and %s has %d",
          kMaxPathBytes, path, path.size()));
    }
    return Address{Kind::kUnix, text, "unix:" + PercentEncode(path, "/._-")};
  }

  const absl::StatusOr<HostPort> parsed = HostPort::Parse(text);
  if (!parsed.ok() || parsed->port == 0) return malformed;
  const auto& [host, port] = *parsed;
  // Only an IPv6 address may be in brackets, and a URL is not an address.
  if (text.starts_with('[') ? !absl::StrContains(host, ':')
                            : host.find_first_of("/[] ") != host.npos) {
    return malformed;
  }
  return Address{ReachesThisMachine(host) ? Kind::kLoopback : Kind::kRemote,
                 text, "dns:///" + PercentEncode(parsed->ToString(), ":._-"),
                 host, port};
}

}  // namespace drover::client
