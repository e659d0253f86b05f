// Looks up users, and changes a process's user and capabilities.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/process/confine/rights.h"

namespace drover::process {

// Takes a user's name or a uid. A uid that has no entry gets the group of the
// same number, and the home "/".
absl::StatusOr<Account> FindAccount(const std::string& user);

// Fails unless this process could change to that user, stop the user's
// processes and remove their files.
absl::Status CheckCanBecome(const Account& user);

// The rest change only the calling thread, so it must be the only one.

absl::Status BecomeUser(const Account& user);

// Gives up for good every capability that reaches beyond a mount namespace or
// Landlock, or could remove the mark. The process must have no_new_privs.
absl::Status DropUnsafeCapabilities();

// Gives up all capabilities, unless the user is root.
absl::Status DropCapabilitiesUnlessRoot();

}  // namespace drover::process
