// Tries out rights in a child process, which starts no program.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/process/confine/rights.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// `rights` must have the purpose kProbe or kHideAgain. This may hang.
absl::Status RunWithoutProgram(Launcher& launcher, const Rights& rights);

struct FoundConfinement {
  Confinement confinement = Confinement::kNone;
  // Why each of the better ways has failed.
  std::string reasons;
};

// Finds the best way in which this system lets a command be kept from `paths`:
// a mount namespace, or else Landlock.
FoundConfinement FindConfinement(Launcher& launcher,
                                 const ProtectedPaths& paths);

}  // namespace drover::process
