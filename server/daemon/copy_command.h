// `droverd copy`: copies a stopped server's SQLite store to PostgreSQL.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"

namespace drover {

// Copies the store in the data folder, marks the original as copied, and
// returns a report for the user.
absl::StatusOr<std::string> CopyStore(const FixedSettings& settings);

}  // namespace drover
