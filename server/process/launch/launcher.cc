#include "server/process/launch/launcher.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <optional>
#include <thread>
#include <utility>

#include "client/base/descriptor.h"
#include "client/base/status_macros.h"
#include "server/process/launch/helper.h"
#include "server/process/launch/spawn_error.h"

namespace drover::process {
namespace {

// Waits for the helpers of an earlier launcher to exit. They hold a shared lock
// on the file, so an exclusive lock succeeds once all of them have gone.
absl::Status AwaitEarlierHelpers(const LauncherOptions& options) {
  const Descriptor file(
      open(options.lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot open " + options.lock_file);
  }
  const auto deadline = std::chrono::steady_clock::now() + options.lock_wait;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  // Unlock explicitly. If another thread has just forked, the child's copy of
  // the descriptor would keep the lock after this one is closed.
  flock(file.get(), LOCK_UN);
  return absl::OkStatus();
}

std::optional<std::string_view> WhyInvalid(const Command& command) {
  const auto has_nul = [](const std::string& text) {
    return text.find('\0') != std::string::npos;
  };
  if (command.argv.empty()) return "argv is empty";
  if (command.argv[0].empty()) return "the program's name is empty";
  if (std::ranges::any_of(command.argv, has_nul)) return "argv holds a NUL";
  if (std::ranges::any_of(command.env, has_nul)) return "env holds a NUL";
  if (has_nul(command.cwd)) return "cwd holds a NUL";
  if (has_nul(command.stdout_file) || has_nul(command.stderr_file))
    return "an output file's name holds a NUL";
  if (command.stdin_bytes.size() > kMaxStdinBytes) return "stdin is over 1 MiB";
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Launcher>> Launcher::Create(
    const LauncherOptions& options) {
  if (!options.lock_file.empty())
    DROVER_RETURN_IF_ERROR(AwaitEarlierHelpers(options));
  std::shared_ptr<Launcher> launcher(new Launcher(options));
  DROVER_RETURN_IF_ERROR(launcher->zygote_.Start());
  return launcher;
}

CommandResult Launcher::Run(const Command& command, Execution& execution,
                            const Callbacks& callbacks) {
  if (const auto reason = WhyInvalid(command))
    return SpawnError(command, *reason);
  constexpr std::chrono::milliseconds kPause{50};
  const auto deadline =
      std::chrono::steady_clock::now() + options_.shortage_wait;
  while (true) {
    CommandResult result = TryToRun(command, execution, callbacks);
    if (!result.shortage || std::chrono::steady_clock::now() >= deadline)
      return result;
    {
      // End the idle helpers, since each holds a process and a descriptor. If
      // every waiting command kept a helper, none might have room to start.
      const MutexLock lock(mutex_);
      idle_.clear();
    }
    std::this_thread::sleep_for(kPause);
    if (execution.stopped())
      return {.kind = CommandResult::Kind::kSignalled, .signal = SIGTERM};
  }
}

CommandResult Launcher::TryToRun(const Command& command, Execution& execution,
                                 const Callbacks& callbacks) {
  // Every idle helper may have been killed, so allow a try for each of them and
  // then a few with new helpers. The limits are not added, as that could
  // overflow.
  constexpr size_t kNewHelperTries = 3;
  for (size_t i = 0;
       i < kNewHelperTries || i - kNewHelperTries < options_.max_idle_helpers;
       ++i) {
    absl::StatusOr<std::unique_ptr<Helper>> helper = TakeHelper();
    if (!helper.ok()) {
      CommandResult result =
          SpawnError(command, std::string(helper.status().message()));
      // ErrnoToStatus maps EMFILE, ENFILE, ENOMEM and EAGAIN to these codes.
      result.shortage = absl::IsResourceExhausted(helper.status()) ||
                        absl::IsUnavailable(helper.status());
      return result;
    }
    std::optional<CommandResult> result =
        (*helper)->Run(command, execution, callbacks);
    ReturnHelper(*std::move(helper));
    if (result) return *std::move(result);
  }
  return SpawnError(command, "helper processes keep dying");
}

absl::StatusOr<std::unique_ptr<Helper>> Launcher::TakeHelper() {
  {
    const MutexLock lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<Helper> helper = std::move(idle_.back());
      idle_.pop_back();
      if (helper->generation() == zygote_.generation()) return helper;
    }
  }
  return zygote_.NewHelper();
}

void Launcher::ReturnHelper(std::unique_ptr<Helper> helper) {
  const MutexLock lock(mutex_);
  if (helper->alive() && idle_.size() < options_.max_idle_helpers) {
    idle_.push_back(std::move(helper));
  }
}

}  // namespace drover::process
