#include "client/base/host_port.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace drover {

absl::StatusOr<HostPort> HostPort::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  uint32_t port = 0;
  if (colon == std::string::npos || host.empty() ||
      (absl::StrContains(host, ':') && !bracketed) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port > std::numeric_limits<uint16_t>::max()) {
    return absl::InvalidArgumentError(
        "must be HOST:PORT, such as 127.0.0.1:7400 or [::]:7400");
  }
  return HostPort{bracketed ? host.substr(1, host.size() - 2) : host,
                  static_cast<uint16_t>(port)};
}

std::string HostPort::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

bool HostPort::IsLoopback() const {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1)
    return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1)
    return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

absl::StatusOr<std::shared_ptr<addrinfo>> HostPort::AddressesToBind(
    int family) const {
  const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found);
  if (error == 0) return std::shared_ptr<addrinfo>(found, freeaddrinfo);
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", ToString(), ": ", gai_strerror(error)));
}

}  // namespace drover
