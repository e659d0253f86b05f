// droverd: starts, obeys signals, and exits.

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>

#include "server/daemon.h"
#include "server/flags.h"
#include "server/log/log.h"
#include "server/model/text.h"

namespace drover {
namespace {

// By which the draining thread tells the main one that it is done.
constexpr int kDrained = SIGUSR1;

// Before any thread exists, so that all inherit the mask and only sigwait gets
// these.
sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, kDrained})
    sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // Both then come back as errors from write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signals;
}

int NextSignal(const sigset_t& signals) {
  int number = 0;
  sigwait(&signals, &number);
  return number;
}

void Reload(const Flags& flags, Daemon& daemon) {
  const absl::StatusOr<Settings> settings = flags.LoadSettings();
  const absl::Status status =
      settings.ok() ? daemon.Reload(*settings) : settings.status();
  if (status.ok()) {
    Log(LogLevel::kInfo, "configuration reloaded");
  } else {
    Log(LogLevel::kError, "reload failed; keeping the old configuration",
        {{"why", std::string(status.message())}});
  }
}

int Serve(const Flags& flags, const Settings& settings) {
  const sigset_t signals = BlockSignals();
  ConfigureLog(settings.fixed.log_format, settings.fixed.log_level);
  absl::StatusOr<std::unique_ptr<Daemon>> started = Daemon::Start(settings);
  if (!started.ok()) {
    Log(LogLevel::kError, "cannot start",
        {{"why", std::string(started.status().message())}});
    return EXIT_FAILURE;
  }
  Daemon& daemon = **started;
  for (int number = 0; number != SIGINT && number != SIGTERM;
       number = NextSignal(signals)) {
    if (number == SIGHUP) Reload(flags, daemon);
  }
  const std::jthread drain([&daemon, main = pthread_self()] {
    daemon.Drain();
    pthread_kill(main, kDrained);
  });
  for (int number = 0; number != kDrained; number = NextSignal(signals)) {
    if (number == SIGINT || number == SIGTERM) daemon.CutDrainShort();
  }
  return EXIT_SUCCESS;
}

int Run(const Flags& flags) {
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
  const int code = Serve(flags, *settings);
  if (code == EXIT_SUCCESS) Log(LogLevel::kInfo, "stopped");
  // A thread that is blocked on standard error holds its lock, which exit would
  // wait for.
  if (!FlushLog()) _exit(code);
  return code;
}

}  // namespace
}  // namespace drover

int main(int argc, char** argv) {
  const auto parsed = drover::ParseFlags(argc, argv);
  const auto* flags = std::get_if<drover::Flags>(&parsed);
  return flags == nullptr ? std::get<int>(parsed) : drover::Run(*flags);
}
