#include "server/daemon/program.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <future>
#include <iostream>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/config/flags.h"
#include "server/daemon/daemon.h"
#include "server/log/log.h"
#include "server/store/postgres/copy_from_sqlite.h"

namespace drover {
namespace {

// The worker sends this signal to the main thread when a drain has ended.
constexpr int kDrainedSignal = SIGUSR1;

// Blocks the signals that RunDaemon waits for. This must happen before any
// thread starts, so that every thread inherits the mask.
sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, kDrainedSignal})
    sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // With these ignored, write() returns an error instead of killing the
  // process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signals;
}

// Waits for a signal. Returns 0 for a kDrainedSignal that another process sent.
int NextSignal(const sigset_t& signals) {
  siginfo_t info = {};
  const int number = sigwaitinfo(&signals, &info);
  return number == kDrainedSignal && info.si_pid != getpid() ? 0 : number;
}

// Stops the master, or exits the process if that takes over 10 seconds.
// Abandoning a hung store is safe, because the store survives a crash at any
// moment.
void StopMasterOrExit(Daemon& daemon) {
  constexpr std::chrono::seconds kTimeToStop{10};
  std::promise<void> stopped;
  std::jthread timer;
  try {
    timer = std::jthread([kTimeToStop, done = stopped.get_future()] {
      if (done.wait_for(kTimeToStop) == std::future_status::ready) return;
      Log(LogLevel::kError,
          "the store has not closed in 10s; exiting without it");
      FlushLog();
      _exit(EXIT_FAILURE);
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // If no thread can be started, wait without a time limit.
  }
  daemon.StopMaster();
  stopped.set_value();
}

void Reload(const Flags& flags, Daemon& daemon) {
  absl::Status status;
  try {
    const absl::StatusOr<Settings> settings = flags.LoadSettings();
    status = settings.ok() ? daemon.Reload(*settings) : settings.status();
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (status.ok()) {
    Log(LogLevel::kInfo, "configuration reloaded");
  } else {
    Log(LogLevel::kError, "reload failed; keeping the old configuration",
        {{"why", std::string(status.message())}});
  }
}

int RunDaemon(const Flags& flags, const Settings& settings, Handlers handlers) {
  const sigset_t signals = BlockSignals();
  absl::StatusOr<std::unique_ptr<Daemon>> started;
  try {
    ConfigureLog(settings.fixed.log_format, settings.fixed.log_level);
    started = Daemon::Start(
        settings, std::move(handlers),
        [main = pthread_self()] { pthread_kill(main, kDrainedSignal); });
  } catch (const std::system_error& error) {
    // Write directly, because the log may be what failed to get a thread.
    std::cerr << "droverd: cannot start a thread: " << error.what() << '\n';
    _exit(EXIT_FAILURE);
  }
  if (!started.ok()) {
    Log(LogLevel::kError, "cannot start",
        {{"why", std::string(started.status().message())}});
    return EXIT_FAILURE;
  }
  Daemon& daemon = **started;
  // The drain runs on its own thread, so that a second signal can cut it short.
  std::jthread drain;
  bool draining = false;
  for (int number = 0; number != kDrainedSignal; number = NextSignal(signals)) {
    if (number == SIGHUP && !draining) Reload(flags, daemon);
    if (number != SIGINT && number != SIGTERM) continue;
    if (std::exchange(draining, true)) {
      daemon.CutDrainShort();
      continue;
    }
    try {
      drain = std::jthread([&daemon] { daemon.Drain(); });
    } catch (const std::system_error&) {
      daemon.Drain();
    }
  }
  drain = {};
  StopMasterOrExit(daemon);
  return EXIT_SUCCESS;
}

void PrintError(const absl::Status& error) {
  std::cerr << "droverd: " << Printable(std::string(error.message())) << '\n';
}

// `droverd copy`: copies a stopped server's SQLite store to PostgreSQL, marks
// the original as copied, and returns a report for the user.
absl::StatusOr<std::string> CopyStore(const FixedSettings& settings) {
  if (settings.store != StoreKind::kPostgres)
    return absl::InvalidArgumentError("copy needs --store postgresql://...");
  DROVER_ASSIGN_OR_RETURN(const auto folder,
                          DataDir::Acquire(settings.data_dir));
  DROVER_RETURN_IF_ERROR(folder->CheckNotCopied());
  DROVER_ASSIGN_OR_RETURN(const auto key_file,
                          KeyFile::Open(settings, *folder));
  const Keyring keys = key_file->keys();
  DROVER_ASSIGN_OR_RETURN(
      const int64_t rows,
      postgres::CopyFromSqlite(folder->database(), PostgresTargetOf(settings),
                               keys));
  DROVER_RETURN_IF_ERROR(folder->MarkCopied());
  return absl::StrCat(
      "copied ", rows, " rows\n",
      "jobs' environments are encrypted: give every replica a copy of ",
      keys.file(), " as its --encryption-key-file, or those jobs will wait\n");
}

int RunCopyCommand(const FixedSettings& settings) {
  const absl::StatusOr<std::string> report = CopyStore(settings);
  FlushLog();
  if (report.ok()) {
    std::cout << *report;
    return EXIT_SUCCESS;
  }
  PrintError(report.status());
  return absl::IsInvalidArgument(report.status()) ? kExitMisuse : EXIT_FAILURE;
}

}  // namespace

int RunProgram(int argc, char** argv, Handlers handlers) {
  auto parsed = ParseFlags(argc, argv);
  auto* flags = std::get_if<Flags>(&parsed);
  if (flags == nullptr) return std::get<int>(parsed);
  // By default, a program with its own handlers runs no arbitrary commands.
  flags->allow_commands = handlers.empty();
  const absl::StatusOr<Settings> settings = flags->LoadSettings();
  if (!settings.ok()) {
    PrintError(settings.status());
    return kExitMisuse;
  }
  if (flags->check) {
    std::cout << "the configuration is good\n";
    return EXIT_SUCCESS;
  }
  if (flags->copy) return RunCopyCommand(settings->fixed);
  const int code = RunDaemon(*flags, *settings, std::move(handlers));
  if (code == EXIT_SUCCESS) Log(LogLevel::kInfo, "stopped");
  // If the log's thread is blocked on standard error, it holds a lock that
  // exit() would wait for.
  if (!FlushLog()) _exit(code);
  return code;
}

}  // namespace drover
