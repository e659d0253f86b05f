// The time zone of this process.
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

// The zone that $TZ names or, as in "JST-9", describes by a POSIX rule. Without
// $TZ it is the system's. A $TZ that means nothing here is INVALID_ARGUMENT.
// The variable is read once.
const absl::StatusOr<NamedZone>& LocalZone();

}  // namespace drover
