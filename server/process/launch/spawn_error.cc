#include "server/process/launch/spawn_error.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace drover::process {
namespace {

std::string ErrorText(int error) {
  return std::generic_category().message(error);
}

// Explains why exec gave ENOENT for a program that exists. `start` is the
// program's first bytes.
std::string DescribeMissingInterpreter(std::string_view start) {
  if (!start.starts_with("#!")) {
    return "it exists, but its loader does not; it may have been built for "
           "another system";
  }
  const std::string_view line = start.substr(0, start.find('\n'));
  const size_t from = std::min(line.find_first_not_of(" \t", 2), line.size());
  const std::string_view interpreter =
      line.substr(from, line.find_first_of(" \t", from) - from);
  if (interpreter.ends_with('\r')) {
    return "its #! line ends with a carriage return, as the file has Windows "
           "(CRLF) line ends; convert it, for example with dos2unix";
  }
  return "its #! line names the interpreter " + std::string(interpreter) +
         ", which cannot be found";
}

}  // namespace

std::string Shortened(const std::string& name) {
  constexpr size_t kMaxBytes = 512;
  return name.size() <= kMaxBytes ? name : name.substr(0, kMaxBytes) + "...";
}

CommandResult SpawnError(const Command& command, std::string_view cause) {
  const bool named = !command.argv.empty() && !command.argv[0].empty();
  return {.kind = CommandResult::Kind::kSpawnError,
          .error = "cannot run " +
                   (named ? Shortened(command.argv[0]) : "the command") + ": " +
                   std::string(cause)};
}

CommandResult SystemError(const Command& command, int error) {
  CommandResult result = SpawnError(command, ErrorText(error));
  result.shortage =
      error == EAGAIN || error == EMFILE || error == ENFILE || error == ENOMEM;
  return result;
}

CommandResult SpawnError(const Command& command, const SpawnFailure& failure) {
  const auto path_error = [&](const char* what, const std::string& path) {
    return SpawnError(command,
                      what + Shortened(path) + ": " + ErrorText(failure.error));
  };
  std::string_view text(failure.program_start.data(),
                        failure.program_start.size());
  text = text.substr(0, text.find('\0'));
  switch (failure.step) {
    case SpawnStep::kEnterCgroup:
      return path_error("cannot enter the cgroup ", command.cgroup);
    case SpawnStep::kEnterFolder:
      return path_error("cannot enter the folder ", command.cwd);
    case SpawnStep::kOpenStdout:
      return path_error("cannot write its output to ", command.stdout_file);
    case SpawnStep::kOpenStderr:
      return path_error("cannot write its errors to ", command.stderr_file);
    case SpawnStep::kFindInterpreter:
      return SpawnError(command, DescribeMissingInterpreter(text));
    case SpawnStep::kApplyRights:
      return SpawnError(command, text);
    case SpawnStep::kNone:
    case SpawnStep::kSetUp:
    case SpawnStep::kExecute:
      break;
  }
  return SystemError(command, failure.error);
}

}  // namespace drover::process
