// Errors that several stores report in the same words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace drover {

// Refuses a write from an epoch that has ended.
inline absl::Status StaleEpochError() {
  return absl::AbortedError("another master leads");
}

inline absl::Status SchemaTooNewError(const std::string& database,
                                      int64_t version, size_t newest_known) {
  return absl::FailedPreconditionError(
      absl::StrCat(database, " has schema version ", version,
                   ", and this droverd knows only up to ", newest_known,
                   "; use a newer one"));
}

}  // namespace drover
