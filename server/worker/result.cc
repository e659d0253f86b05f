#include "server/worker/result.h"

#include <csignal>
#include <cstring>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/limits.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/channel/channel.h"
#include "server/model/failure.h"

namespace drover::worker {
namespace {

void SetLeftovers(const process::CommandResult& command, v1::Result& result) {
  const auto& leftovers = command.killed_leftovers;
  const int64_t unnamed = std::ssize(leftovers) - kMaxNamedLeftovers;
  for (const auto& [pid, name] :
       leftovers | std::views::take(kMaxNamedLeftovers))
    result.add_killed_leftovers(
        absl::StrCat(Printable(name), " (pid ", pid, ")"));
  if (unnamed > 0) result.add_killed_leftovers(absl::StrCat(unnamed, " more"));
  if (!command.leftovers_were_working || result.has_failure()) return;
  SetFailure(v1::Failure::LEFTOVER_KILLED,
             absl::StrCat("processes that it left behind were still working "
                          "when they were killed: ",
                          absl::StrJoin(result.killed_leftovers(), ", "),
                          "; have the command wait for them"),
             result);
}

}  // namespace

void SetLeaseLost(v1::Result& result) {
  SetFailure(v1::Failure::WORKER_LOST, "the worker's lease ran out", result);
}

void SetCommandResult(const process::CommandResult& command,
                      v1::Result& result) {
  using Kind = process::CommandResult::Kind;
  switch (command.kind) {
    case Kind::kExited:
      result.set_exit_code(command.exit_code);
      if (command.exit_code != 0) {
        SetFailure(v1::Failure::EXIT_CODE,
                   absl::StrCat("exited with status ", command.exit_code),
                   result);
      }
      break;
    case Kind::kSignalled: {
      result.set_signal(command.signal);
      std::string message = absl::StrCat("killed by signal ", command.signal);
      if (const char* name = sigabbrev_np(command.signal)) {
        absl::StrAppend(&message, " (SIG", name, ")");
      }
      SetFailure(v1::Failure::SIGNAL, message, result);
      break;
    }
    case Kind::kHelperLost:
      result.set_signal(SIGKILL);
      SetFailure(v1::Failure::SIGNAL, command.error, result);
      break;
    case Kind::kLeaseRanOut:
      return SetLeaseLost(result);
    case Kind::kSpawnError:
      SetFailure(v1::Failure::SPAWN_ERROR, command.error, result);
      return;
  }
  SetLeftovers(command, result);
  *result.mutable_cpu_time() = ToProto(command.cpu_time);
}

void SetHandlerResult(absl::StatusOr<std::string> returned,
                      v1::Result& result) {
  if (!returned.ok()) {
    const absl::Status& status = returned.status();
    SetFailure(v1::Failure::HANDLER_ERROR,
               status.message().empty() ? status.ToString()
                                        : std::string(status.message()),
               result);
  } else if (returned->size() > kMaxResultBytes) {
    FailForSize(returned->size(), result);
  } else if (!returned->empty()) {
    result.set_payload(*std::move(returned));
  }
}

}  // namespace drover::worker
