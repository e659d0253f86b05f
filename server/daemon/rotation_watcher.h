// Hides a token or key file from running jobs again when it has been replaced.
#pragma once

#include <memory>

#include "drover/pool.h"
#include "server/process/confine/rights.h"
#include "server/process/launch/launcher.h"

namespace drover {

// A mount that hides a single file goes when another file is renamed over it.
// The watcher learns of that from inotify, or else within a second. It also
// acts once at its start, for jobs that have outlived an earlier process.
class RotationWatcher {
 public:
  RotationWatcher(const std::shared_ptr<process::Launcher>& launcher,
                  const process::ProtectedPaths& paths);

 private:
  pool::Pool pool_;
};

}  // namespace drover
