// Runs the programs that take stacks.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/base/descriptor.h"
#include "server/process/launch/launcher.h"

namespace drover::process {

// This executable, which cannot be changed while it runs.
inline constexpr char kOwnProgram[] = "/proc/self/exe";

// Returns the path of a program in this process's PATH.
std::optional<std::string> FindTool(const std::string& name);

// Runs tools that read one process, with no more rights than its job has.
//
// Landlock lets no confined process read another. So a tool for a job under
// Landlock is not confined, and is run only if the job cannot have changed it.
class ToolRunner {
 public:
  // `job_rights` is null for a job that has the server's.
  ToolRunner(std::shared_ptr<Launcher> launcher,
             const std::shared_ptr<const Rights>& job_rights, pid_t process);

  // The user that the tools run as.
  uid_t user() const;

  // Runs a program with an empty environment, and returns the first 4 MiB of
  // its standard output, whatever its exit status. After 10 seconds it kills
  // the program and returns "" at once, because one that hangs on a dead mount
  // may not die. It also returns "" while 16 such programs are alive.
  std::string Run(std::vector<std::string> argv, Descriptor input = {}) const;

 private:
  const std::shared_ptr<Launcher> launcher_;
  std::shared_ptr<Rights> rights_;  // May be null.
  bool has_more_rights_than_job_ = false;
};

}  // namespace drover::process
