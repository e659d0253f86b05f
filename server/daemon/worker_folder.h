// The folder by which a worker that has no data folder finds the commands of
// its earlier process.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "server/config/settings.h"

namespace drover {

struct WorkerFolder {
  std::filesystem::path path;
  Descriptor lock;  // The folder is this process's for as long as this is open.
};

// Locks a folder within the user's default data folder. Workers with one name
// and the same CUDA_VISIBLE_DEVICES may run side by side, so they have several
// folders. This takes the free one whose last owner was most like this worker,
// provided that they have a master in common.
absl::StatusOr<WorkerFolder> AcquireWorkerFolder(const Settings& settings);

// Records this worker as the folder's owner. Call it when its settings change.
void DescribeOwner(const WorkerFolder& folder, const Settings& settings);

}  // namespace drover
