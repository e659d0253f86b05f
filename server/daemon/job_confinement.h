// Finds out how this machine lets jobs be confined, and turns the settings into
// the worker's JobRights.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/daemon/rotation_watcher.h"
#include "server/process/launch/launcher.h"
#include "server/process/launch/rights_check.h"
#include "server/worker/job_rights.h"

namespace drover {

class JobConfinement {
 public:
  // Tries each way of confining in a child process.
  JobConfinement(std::shared_ptr<process::Launcher> launcher,
                 const Settings& settings);

  // Fails if jobs cannot run as a user that `run_as` names. Settings that need
  // a restart keep the values that the constructor got.
  absl::StatusOr<JobRights> RightsFor(Settings settings) const;

 private:
  void LogWhatWasFound(const Settings& settings) const;

  const std::shared_ptr<process::Launcher> launcher_;
  const FixedSettings fixed_;
  process::FoundConfinement found_;
  // Null unless files are hidden by mounts.
  std::unique_ptr<RotationWatcher> rotation_watcher_;
};

// Checks that each user whom `run_as` names exists. If `must_be_able` is set,
// this process must also have the rights to run jobs as that user.
absl::Status CheckRunAs(const Settings& settings, bool must_be_able);

}  // namespace drover
