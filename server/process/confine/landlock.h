// Restricts a process with Landlock, which needs no privilege but no_new_privs.
// A restricted process cannot mount, nor trace or look into a process other
// than its own descendants.
#pragma once

#include "absl/status/status.h"
#include "server/process/confine/file_plan.h"

namespace drover::process {

// Returns whether IsolateWithLandlock has any effect here.
bool CanIsolateWithLandlock();

// Restricts the process without denying it any file, if the kernel can.
absl::Status IsolateWithLandlock();

// Denies the process the plan's paths. Landlock's rules can only allow, and
// each goes for a whole tree. So this allows all that now lies beside the way
// to those paths, and no file can be created in the folders on that way.
absl::Status HideWithLandlock(const FilePlan& plan);

}  // namespace drover::process
