// The embedded store: one SQLite file in WAL mode, synced at every write.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace drover {

// Creates or migrates the file, which must be on a local file system.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file);

}  // namespace drover
