// Gives a new process the rights of the command that it is about to become.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/process/confine/rights.h"

namespace drover::process {

// Changes the user of this process and confines it, for good. The process must
// have one thread, and must exit if this fails. `cwd` is the folder that the
// command will run in, or empty. This may hang.
absl::Status ApplyRights(const Rights& rights, const std::string& cwd);

// Returns whether Landlock now keeps this process from making files in its temp
// folder, as it does if that holds a protected path. Null means /tmp.
bool IsTempFolderClosed(const Rights& rights, const char* temp_folder);

// Returns whether the command may let other commands trace it, without thereby
// letting in a confined job that has fewer rights.
bool MayBeTraced(const Rights& rights);

}  // namespace drover::process
