// The subcommands, and how their outcome becomes an exit status.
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
// Plus the signal's number.
inline constexpr int kExitSignal = 128;

// Gives its exit status, or an error that has not been reported yet.
using Command = absl::StatusOr<int>(const Invocation&, Console&);

Command Submit, Run, Map, Wait;
Command Show, List, Logs, Watch, Why, Workers, Queues, Feeds, Resources, Top;
Command Cancel, Reschedule, Release, Pause, Resume;
Command Drain, Resize;
Command Backup, Bench;

// Reports `error`, and gives the exit status for it.
int ReportError(const absl::Status& error, Console& console);

// Runs `command`. Output that could not be written is a failure.
int Execute(Command& command, const Invocation& invocation, Console& console);

}  // namespace drover::cli
