// TCP addresses to listen on.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace drover {

struct ListenAddress {
  // "HOST:PORT", with an IPv6 address in brackets.
  static absl::StatusOr<ListenAddress> Parse(const std::string& text);

  std::string ToString() const;
  bool IsLoopback() const;
  bool operator==(const ListenAddress&) const = default;

  std::string host;
  uint16_t port = 0;
};

}  // namespace drover
