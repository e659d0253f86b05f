// Finds the local time zone, including one that $TZ gives as a POSIX rule,
// which Abseil cannot load by itself.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace drover {

struct NamedZone {
  absl::TimeZone rules;
  std::string name = rules.name();

  bool operator==(const NamedZone&) const = default;
};

// Returns the zone that $TZ names, or describes by a POSIX rule such as
// "JST-9". Without $TZ it returns the system's zone. The error for an unknown
// zone is INVALID_ARGUMENT. Only the first call reads the variable.
const absl::StatusOr<NamedZone>& LocalZone();

}  // namespace drover
