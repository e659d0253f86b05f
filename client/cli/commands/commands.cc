#include "client/cli/commands/commands.h"

#include <csignal>

namespace drover::cli {

int ReportError(const absl::Status& error, Console& console) {
  console.Say(std::string(error.message()));
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
      return kExitMisuse;
    case absl::StatusCode::kUnavailable:
      return kExitNoServer;
    case absl::StatusCode::kUnauthenticated:
      console.Say(
          "give the server's token (DATA_DIR/token) with --token-file or "
          "DROVER_TOKEN");
      return kExitNotAllowed;
    case absl::StatusCode::kPermissionDenied:
      return kExitNotAllowed;
    case absl::StatusCode::kDeadlineExceeded:
      return kExitTimeout;
    default:
      return kExitFailure;
  }
}

int Execute(Command& command, const Invocation& invocation, Console& console) {
  const absl::StatusOr<int> result = command(invocation, console);
  console.ShowProgress("");
  // Exit silently, with the status of a command that SIGPIPE has killed.
  if (console.pipe_is_closed()) return kExitSignal + SIGPIPE;
  const int status =
      result.ok() ? *result : ReportError(result.status(), console);
  const absl::Status written = console.write_status();
  if (written.ok()) return status;
  ReportError(written, console);
  return status == kExitSuccess ? kExitFailure : status;
}

}  // namespace drover::cli
