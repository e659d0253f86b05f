// Declares the subcommands of `drover`, and its exit statuses.
#pragma once

#include "absl/status/statusor.h"
#include "client/cli/input/invocation.h"
#include "client/cli/output/console.h"

namespace drover::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitMisuse = 2;
inline constexpr int kExitStuck = 3;
inline constexpr int kExitNoServer = 69;
inline constexpr int kExitNotAllowed = 77;
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitCannotStart = 127;
// The exit status after a signal is this plus the signal's number.
inline constexpr int kExitSignal = 128;

// A subcommand. It returns its exit status, or an error that has not been shown
// to the user yet.
using Command = absl::StatusOr<int>(const Invocation&, Console&);

// Each of these has a file of its own name.
Command Submit, Run, Map, Wait, Top, Backup, Bench, Restart;
// These are in inspect.cc.
Command Show, List, Logs, Watch, Why, Workers, Queues, Feeds, Resources;
// These are in control.cc.
Command Cancel, Reschedule, Release, Pause, Resume, Drain, Resize;

inline absl::StatusOr<int> SuccessIf(const absl::Status& status) {
  if (!status.ok()) return status;
  return kExitSuccess;
}

// Shows `error` to the user, and returns the exit status for it.
int ReportError(const absl::Status& error, Console& console);

// Runs `command`, reports its error, and returns the exit status. A command
// whose output could not be written has failed.
int Execute(Command& command, const Invocation& invocation, Console& console);

}  // namespace drover::cli
