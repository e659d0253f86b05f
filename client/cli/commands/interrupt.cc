#include "client/cli/commands/interrupt.h"

#include <semaphore.h>
#include <sys/prctl.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "client/cli/commands/commands.h"

namespace drover::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kCleanUpTimeout{10'000};
// A signal this soon after the first does not count as a second one, because
// timeout(1) sends its signal twice.
constexpr milliseconds kDuplicateWindow{500};
constexpr milliseconds kPoll{50};

// The signal handler passes signals to InterruptHandler's thread through these
// variables.
sem_t wake;
std::atomic<int> received = 0;
std::atomic<bool> suspension_wanted = false;
std::atomic<bool> destroying = false;
// Whether each signal was ignored before the handler was installed, as a script
// arranges for its background commands. Such a signal is still ignored if it
// comes from the terminal's keys (SI_KERNEL), but obeyed if a process sends it.
std::array<std::atomic<bool>, NSIG> was_ignored;

void OnSignal(int signal, siginfo_t* origin, void* /*context*/) {
  if (was_ignored[signal] && origin->si_code == SI_KERNEL) return;
  const int saved = errno;
  if (signal == SIGTSTP || signal == SIGCONT) {
    suspension_wanted = signal == SIGTSTP;
  } else {
    received = signal;
  }
  sem_post(&wake);
  errno = saved;
}

// Returns false after kCleanUpTimeout, or on a second signal.
bool FinishesInTime(const std::future<void>& work) {
  const auto deadline = std::chrono::steady_clock::now() + kCleanUpTimeout;
  work.wait_for(kDuplicateWindow);
  received = 0;
  while (work.wait_for(kPoll) != std::future_status::ready) {
    if (received != 0 || std::chrono::steady_clock::now() >= deadline) {
      return false;
    }
  }
  return true;
}

// Raises the signal with its default action, and then restores the handler.
void RaiseUnhandled(int signal) {
  const struct sigaction unhandled{};
  struct sigaction handled{};
  sigaction(signal, &unhandled, &handled);
  std::raise(signal);
  sigaction(signal, &handled, nullptr);
}

[[noreturn]] void ExitBySignal(int signal) {
  // Prevent a core dump, which would be of this process and not of the job.
  prctl(PR_SET_DUMPABLE, 0);
  if (signal == SIGINT || signal == SIGQUIT) RaiseUnhandled(signal);
  std::_Exit(kExitSignal + signal);
}

}  // namespace

InterruptHandler::InterruptHandler(std::function<void(int signal)> clean_up,
                                   const char* give_up_message,
                                   std::function<void(bool)> set_suspended) {
  sem_init(&wake, 0, 0);
  destroying = false;
  std::vector<int> signals = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
  if (set_suspended) signals.insert(signals.end(), {SIGTSTP, SIGCONT});
  for (const int signal : signals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    was_ignored.at(signal) = action.sa_handler == SIG_IGN;
    if (signal == SIGHUP && was_ignored.at(signal)) continue;  // nohup
    previous_.emplace_back(signal, action);
    action.sa_sigaction = OnSignal;
    action.sa_flags = SA_RESTART | SA_SIGINFO;
    sigaction(signal, &action, nullptr);
  }
  thread_ = std::thread([clean_up = std::move(clean_up), give_up_message,
                         set_suspended = std::move(set_suspended)] {
    while (received == 0 && !destroying) {
      if (sem_wait(&wake) != 0 || received != 0 || !suspension_wanted) continue;
      set_suspended(true);
      // A SIGCONT during that call withdraws the request to stop.
      if (suspension_wanted.exchange(false)) RaiseUnhandled(SIGTSTP);
      set_suspended(false);
    }
    const int signal = received;
    if (signal == 0) return;
    const std::future<void> work =
        std::async(std::launch::async, clean_up, signal);
    if (!FinishesInTime(work)) std::fputs(give_up_message, stderr);
    ExitBySignal(signal);
  });
}

InterruptHandler::~InterruptHandler() {
  destroying = true;
  sem_post(&wake);
  thread_.join();
  for (const auto& [signal, action] : previous_) {
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace drover::cli
