#include "server/process/launch/launcher.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "client/base/status_macros.h"
#include "server/process/launch/command_run.h"
#include "server/process/launch/spawn_error.h"

namespace drover::process {
namespace {

// Owns the Helper that a caller holds, and afterwards gives its process back if
// that has had to wait.
struct Loan {
  Loan(const std::shared_ptr<HelperProcess>& process,
       HelperProcess::Record record)
      : helper(std::in_place, process, std::move(record)) {}
  ~Loan() {
    const bool left_to_next_server = helper->state().kept;
    helper.reset();
    if (give_back && !left_to_next_server) give_back();
  }

  std::optional<Helper> helper;
  std::function<void()> give_back;
};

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
    DROVER_RETURN_IF_ERROR(
        AwaitEarlierHelpers(options.lock_file, options.lock_wait));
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
    absl::StatusOr<std::shared_ptr<HelperProcess>> helper = TakeHelper();
    if (!helper.ok()) {
      CommandResult result =
          SpawnError(command, std::string(helper.status().message()));
      // ErrnoToStatus maps EMFILE, ENFILE, ENOMEM and EAGAIN to these codes.
      result.shortage = absl::IsResourceExhausted(helper.status()) ||
                        absl::IsUnavailable(helper.status());
      return result;
    }
    std::optional<CommandResult> result =
        RunOn(*std::move(helper), command, execution, callbacks);
    if (result) return *std::move(result);
  }
  return SpawnError(command, "helper processes keep dying");
}

std::optional<CommandResult> Launcher::RunOn(
    std::shared_ptr<HelperProcess> process, const Command& command,
    Execution& execution, const Callbacks& callbacks) {
  std::optional<HelperProcess::Record> record = process->TakeRecord();
  if (!record) return SystemError(command, errno);
  const auto loan = std::make_shared<Loan>(process, *std::move(record));
  const std::shared_ptr<Helper> helper(loan, &*loan->helper);
  SharedState& state = helper->state();
  state.Reset();
  state.streams_stdin = command.streams_stdin;
  if (command.keeping && keeps_commands()) {
    state.kept = true;
    state.wait_for_server = command.keeping->wait_for_server;
  }
  if (callbacks.on_helper) callbacks.on_helper(helper);
  std::optional<CommandResult> result =
      CommandRun(*helper, command, execution, callbacks).Start();
  const bool will_retry = !result || result->shortage;
  if (will_retry || state.phase != SharedState::Phase::kEnded)
    helper->StopKeeping();
  if (will_retry && callbacks.on_helper) callbacks.on_helper(nullptr);

  // The next command starts much faster in the same process than in one that
  // has been idle. So a process that has little to hold goes on at once.
  const bool holds_little =
      helper->has_small_spool() && !command.streams_stdin &&
      (!command.keeping || command.keeping->descriptor < 0);
  if (holds_little && process->has_record_to_spare()) {
    ReturnHelper(std::move(process));
  } else {
    loan->give_back = [launcher = weak_from_this(), process] {
      if (const auto alive = launcher.lock()) alive->ReturnHelper(process);
    };
  }
  return result;
}

std::vector<KeptCommand> Launcher::TakeOver() const {
  if (!keeps_commands()) return {};
  return TakeOverHelpers(options_.lock_file, options_.lock_wait);
}

CommandResult Launcher::Resume(Helper& helper, const Command& command,
                               Execution& execution,
                               const Callbacks& callbacks) {
  return CommandRun(helper, command, execution, callbacks).Resume();
}

absl::StatusOr<std::shared_ptr<HelperProcess>> Launcher::TakeHelper() {
  {
    const MutexLock lock(mutex_);
    while (!idle_.empty()) {
      std::shared_ptr<HelperProcess> helper = std::move(idle_.back());
      idle_.pop_back();
      if (helper->generation() == zygote_.generation()) return helper;
    }
  }
  return zygote_.NewHelper();
}

void Launcher::ReturnHelper(std::shared_ptr<HelperProcess> process) {
  const MutexLock lock(mutex_);
  if (process->alive() && idle_.size() < options_.max_idle_helpers)
    idle_.push_back(std::move(process));
}

}  // namespace drover::process
