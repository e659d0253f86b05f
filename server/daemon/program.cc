#include "server/daemon/program.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <functional>
#include <future>
#include <initializer_list>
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
#include "server/daemon/job_confinement.h"
#include "server/daemon/program_start.h"
#include "server/daemon/protected_paths.h"
#include "server/daemon/restarter.h"
#include "server/log/log.h"
#include "server/store/postgres/copy_from_sqlite.h"

namespace drover {
namespace {

// Other threads send this signal to the main thread, when a drain has ended or
// a restart has been accepted.
constexpr int kWakeSignal = SIGUSR1;
constexpr int kRestartSignal = SIGUSR2;

sigset_t SignalSet(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  return signals;
}

// Blocks the signals that RunDaemon waits for. This must happen before any
// thread starts, so that every thread inherits the mask.
sigset_t BlockSignals() {
  const sigset_t signals =
      SignalSet({SIGHUP, SIGINT, SIGTERM, kWakeSignal, kRestartSignal});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // This handler never runs. It shows in /proc/PID/status, from which the
  // package's postinst learns that the signal will not kill this process.
  std::signal(kRestartSignal, [](int) {});
  // With these ignored, write() returns an error instead of killing the
  // process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signals;
}

// Waits for a signal. A process inherits children from its program before a
// restart, and as PID 1 it inherits orphans. The kernel gives both to the main
// thread, so with `reaps` this collects that thread's children once a second,
// and leaves those of other threads to them.
int NextSignal(const sigset_t& signals, bool reaps) {
  constexpr timespec kReapPeriod = {.tv_sec = 1};
  while (reaps && waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
  }
  return sigtimedwait(&signals, nullptr, reaps ? &kReapPeriod : nullptr);
}

// Stops the master, or calls `give_up` on another thread if that takes over 10
// seconds. Abandoning a hung store is safe, because the store survives a crash
// at any moment.
void StopMasterInTime(Daemon& daemon, const std::function<void()>& give_up) {
  constexpr std::chrono::seconds kTimeToStop{10};
  std::promise<void> stopped;
  std::jthread timer;
  try {
    timer = std::jthread([&give_up, kTimeToStop, done = stopped.get_future()] {
      if (done.wait_for(kTimeToStop) != std::future_status::ready) give_up();
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // If no thread can be started, wait without a time limit.
  }
  daemon.StopMaster();
  stopped.set_value();
}

// A stop signal stays pending, so that the new program takes over the commands
// and then drains. A second one also cuts short the handlers' grace period.
void HandOver(Daemon& daemon) {
  constexpr std::chrono::milliseconds kSignalPeriod{20};
  constexpr timespec kNoWait = {};
  const sigset_t stop_signals = SignalSet({SIGINT, SIGTERM});
  // If no thread can be started, `get` does the work.
  std::future<void> done =
      std::async(std::launch::async | std::launch::deferred,
                 [&daemon] { daemon.HandOver(); });
  int stops = 0;
  while (done.wait_for(kSignalPeriod) == std::future_status::timeout) {
    if (sigtimedwait(&stop_signals, nullptr, &kNoWait) > 0 && ++stops > 1)
      daemon.CutDrainShort();
  }
  done.get();
  // Two of one signal would count as one.
  if (stops > 0) kill(getpid(), SIGTERM);
  if (stops > 1) kill(getpid(), SIGINT);
}

// The daemon is never destroyed, because that would kill the commands.
[[noreturn]] void Restart(Daemon& daemon, const Restarter& restarter) {
  HandOver(daemon);
  StopMasterInTime(daemon, [&restarter] {
    Log(LogLevel::kError,
        "the store has not closed in 10s; restarting without it");
    restarter.Exec();
  });
  daemon.StopListening();
  restarter.Exec();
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

// Acts on signals and requests, until the daemon has drained.
void Serve(const Flags& flags, const sigset_t& signals, Daemon& daemon,
           Restarter& restarter, const std::atomic<bool>& drained) {
  const bool reaps = restarter.has_restarted() || getpid() == 1;
  // The drain runs on its own thread, so that a second signal can cut it short.
  std::jthread drain;
  bool draining = false;
  while (!drained) {
    const int number = NextSignal(signals, reaps);
    if (number == SIGHUP && !draining) Reload(flags, daemon);
    if (number == kRestartSignal) {
      if (daemon.IsDraining()) restarter.Close();
      // A refusal is logged, and an acceptance sends kWakeSignal.
      restarter.Request().IgnoreError();
    }
    if (number == kWakeSignal && restarter.accepted() && !draining &&
        !daemon.IsDraining()) {
      Restart(daemon, restarter);
    }
    if (number != SIGINT && number != SIGTERM) continue;
    restarter.Close();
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
}

int RunDaemon(const ProgramStart& start, const Flags& flags,
              const Settings& settings, Handlers handlers) {
  const sigset_t signals = BlockSignals();
  const auto wake = [main = pthread_self()] {
    pthread_kill(main, kWakeSignal);
  };
  const auto restarter =
      std::make_shared<Restarter>(start, flags, settings.fixed, wake);
  std::atomic<bool> drained = false;
  absl::StatusOr<std::unique_ptr<Daemon>> started;
  try {
    ConfigureLog(settings.fixed.log_format, settings.fixed.log_level);
    const auto on_drained = [&drained, wake] {
      drained = true;
      wake();
    };
    started =
        Daemon::Start(settings, std::move(handlers), on_drained, restarter);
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
  Serve(flags, signals, **started, *restarter, drained);
  StopMasterInTime(**started, [] {
    Log(LogLevel::kError,
        "the store has not closed in 10s; exiting without it");
    FlushLog();
    _exit(EXIT_FAILURE);
  });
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

// Prints the outcome of a command that starts no daemon, and returns the exit
// status.
int PrintReport(const absl::StatusOr<std::string>& report) {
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
  const ProgramStart start = ProgramStart::OfThisProcess();
  auto parsed = ParseFlags(argc, argv);
  auto* flags = std::get_if<Flags>(&parsed);
  if (flags == nullptr) return std::get<int>(parsed);
  ErasePasswordsFromArguments(argc, argv);
  // By default, a program with its own handlers runs no arbitrary commands.
  flags->allow_commands = handlers.empty();
  const absl::StatusOr<Settings> settings = flags->LoadSettings();
  if (!settings.ok()) {
    PrintError(settings.status());
    return kExitMisuse;
  }
  // A plain --check may be run by a user other than the server's.
  if (const absl::Status run_as = CheckRunAs(*settings, IsRestartCheck(start));
      !run_as.ok()) {
    PrintError(run_as);
    return kExitMisuse;
  }
  if (IsRestartCheck(start))
    return PrintReport(AnswerRestartCheck(start, *settings));
  if (flags->check) {
    std::cout << "the configuration is good\n";
    return EXIT_SUCCESS;
  }
  if (flags->copy) return PrintReport(CopyStore(settings->fixed));
  const int code = RunDaemon(start, *flags, *settings, std::move(handlers));
  if (code == EXIT_SUCCESS) Log(LogLevel::kInfo, "stopped");
  // If the log's thread is blocked on standard error, it holds a lock that
  // exit() would wait for.
  if (!FlushLog()) _exit(code);
  return code;
}

}  // namespace drover
