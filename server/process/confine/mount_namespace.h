// Hides files from a process by mounting over them in a namespace of its own.
// The calling process must have one thread, and any of these may hang.
#pragma once

#include <sys/types.h>

#include "absl/status/status.h"
#include "server/process/confine/file_plan.h"

namespace drover::process {

// Enters a new user namespace, with the same uid and gid.
absl::Status EnterNewUserNamespace();
// Enters the user namespace of a confined job's process.
absl::Status EnterUserNamespaceOf(pid_t pid);

// Enters a new mount namespace in which the plan's paths are protected. Mounts
// that appear later outside still reach it, if the system shares them. The
// caller must then give up the capabilities with which this could be undone.
absl::Status HideWithMounts(const FilePlan& plan);

// Replacing a file removes the mounts on it in every namespace. This puts them
// back, in the namespaces of all jobs that have the plan's data folders hidden.
absl::Status HideAgainFromRunningJobs(const FilePlan& plan);

// Like fork, but it runs no handlers, so a sanitizer starts no thread.
pid_t ForkAlone();

}  // namespace drover::process
