// droverd, or a program like it: starts, obeys signals, and exits.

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
#include "drover/worker.h"
#include "server/config/flags.h"
#include "server/daemon/daemon.h"
#include "server/daemon/key_file.h"
#include "server/log/log.h"
#include "server/store/postgres/copy.h"

namespace drover {
namespace {

// By which the main thread is told that a drain has ended.
constexpr int kDrainedSignal = SIGUSR1;

// Before any thread exists, so that all inherit the mask and only sigwait gets
// these.
sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, kDrainedSignal})
    sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // Both then come back as errors from write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signals;
}

// 0 for a kDrainedSignal from another process, which means nothing.
int NextSignal(const sigset_t& signals) {
  siginfo_t info = {};
  const int number = sigwaitinfo(&signals, &info);
  return number == kDrainedSignal && info.si_pid != getpid() ? 0 : number;
}

// The store is safe from a crash at any moment, so one that hangs is simply
// left.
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
    // With no thread to spare, it waits for as long as it takes.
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

int Serve(const Flags& flags, const Settings& settings, Handlers handlers) {
  const sigset_t signals = BlockSignals();
  absl::StatusOr<std::unique_ptr<Daemon>> started;
  try {
    ConfigureLog(settings.fixed.log_format, settings.fixed.log_level);
    started = Daemon::Start(
        settings, std::move(handlers),
        [main = pthread_self()] { pthread_kill(main, kDrainedSignal); });
  } catch (const std::system_error& error) {
    // The log needs a thread too.
    std::cerr << "droverd: cannot start a thread: " << error.what() << '\n';
    _exit(EXIT_FAILURE);
  }
  if (!started.ok()) {
    Log(LogLevel::kError, "cannot start",
        {{"why", std::string(started.status().message())}});
    return EXIT_FAILURE;
  }
  Daemon& daemon = **started;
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

// Gives what to tell the user.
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

int Copy(const FixedSettings& settings) {
  const absl::StatusOr<std::string> report = CopyStore(settings);
  FlushLog();
  if (report.ok()) {
    std::cout << *report;
    return EXIT_SUCCESS;
  }
  std::cerr << "droverd: " << Printable(std::string(report.status().message()))
            << '\n';
  return absl::IsInvalidArgument(report.status()) ? kExitMisuse : EXIT_FAILURE;
}

int Run(const Flags& flags, Handlers handlers) {
  const absl::StatusOr<Settings> settings = flags.LoadSettings();
  if (!settings.ok()) {
    std::cerr << "droverd: "
              << Printable(std::string(settings.status().message())) << '\n';
    return kExitMisuse;
  }
  if (flags.check) {
    std::cout << "the configuration is good\n";
    return EXIT_SUCCESS;
  }
  if (flags.copy) return Copy(settings->fixed);
  const int code = Serve(flags, *settings, std::move(handlers));
  if (code == EXIT_SUCCESS) Log(LogLevel::kInfo, "stopped");
  // A thread that is blocked on standard error holds its lock, which exit would
  // wait for.
  if (!FlushLog()) _exit(code);
  return code;
}

}  // namespace

int Main(int argc, char** argv, Handlers handlers) {
  auto parsed = ParseFlags(argc, argv);
  auto* flags = std::get_if<Flags>(&parsed);
  if (flags == nullptr) return std::get<int>(parsed);
  flags->allow_commands = handlers.empty();
  return Run(*flags, std::move(handlers));
}

}  // namespace drover
