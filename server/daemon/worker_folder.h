// The folder by which a worker that has no data folder finds the commands of
// its earlier process.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"

namespace drover {

struct WorkerFolder {
  std::filesystem::path path;
  Descriptor lock;  // The folder is this process's for as long as this is open.
};

// Locks a folder, within the user's default data folder, that belongs to the
// workers with this name and these masters. There are several if such workers
// run side by side, and one in which commands wait is preferred.
absl::StatusOr<WorkerFolder> AcquireWorkerFolder(
    const std::string& name, const std::set<std::string>& masters);

}  // namespace drover
