// Finds the working folder, environment and process settings with which
// `drover` was started, so that a job can run as it would in the same shell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "drover/v1/job.pb.h"

namespace drover::cli {

struct ShellContext {
  // Reading the umask changes it for a moment, so no other thread may be
  // creating files during this call.
  static ShellContext OfThisProcess();

  // Empty if the working folder has been removed.
  std::string cwd;
  // Each entry is NAME=VALUE.
  std::vector<std::string> environment;
  // The umask, niceness and resource limits. No other field is set.
  v1::Command settings;
};

// Rejects a word that holds a path to a descriptor above 2 that this process
// has inherited, such as the /dev/fd/63 that a shell gives for `<(sort a)`. A
// job could not open such a path.
absl::Status RejectInheritedDescriptor(std::string_view word);

// Returns the names of the wrappers (taskset, ionice, chrt) that seem to have
// changed this process in a way that cannot be passed on to a job.
std::vector<std::string> FindIneffectiveWrappers();

}  // namespace drover::cli
