#include "server/process/launch/rights_check.h"

#include <unistd.h>

#include <array>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace drover::process {

absl::Status RunWithoutProgram(Launcher& launcher, const Rights& rights) {
  Command command = {.argv = {"drover-rights"}};
  command.rights = std::make_shared<Rights>(rights);
  Execution execution;
  const CommandResult result = launcher.Run(command, execution);
  if (result.kind == CommandResult::Kind::kExited && result.exit_code == 0)
    return absl::OkStatus();
  // A seccomp filter may kill a process for a call that it forbids.
  if (result.error.empty())
    return absl::FailedPreconditionError("the process was killed");
  return absl::FailedPreconditionError(
      absl::StripPrefix(result.error, "cannot run drover-rights: "));
}

FoundConfinement FindConfinement(Launcher& launcher,
                                 const ProtectedPaths& paths) {
  std::array ways = {Confinement::kMountNamespace, Confinement::kUserNamespace,
                     Confinement::kLandlock};
  // In a user namespace, root would lose its rights over other users' files.
  if (geteuid() == 0) std::swap(ways[1], ways[2]);
  FoundConfinement found;
  for (const Confinement way : ways) {
    const absl::Status status =
        RunWithoutProgram(launcher, {.purpose = Rights::Purpose::kProbe,
                                     .confinement = way,
                                     .paths = paths});
    if (status.ok()) {
      found.confinement = way;
      break;
    }
    absl::StrAppend(&found.reasons, found.reasons.empty() ? "" : "; ",
                    status.message());
  }
  return found;
}

}  // namespace drover::process
