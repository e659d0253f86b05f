#include "client/cli/interrupt.h"

#include <semaphore.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "client/cli/commands.h"

namespace drover::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kGrace{10'000};
// Signals this soon after the first are its echoes: timeout(1) sends two.
constexpr milliseconds kEcho{500};
constexpr milliseconds kPoll{50};

sem_t wake;
std::atomic<int> received = 0;

void OnSignal(int signal) {
  const int saved = errno;
  received = signal;
  sem_post(&wake);
  errno = saved;
}

bool FinishesInTime(const std::future<void>& work) {
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  work.wait_for(kEcho);
  received = 0;
  while (work.wait_for(kPoll) != std::future_status::ready) {
    if (received != 0 || std::chrono::steady_clock::now() >= deadline) {
      return false;
    }
  }
  return true;
}

}  // namespace

InterruptHandler::InterruptHandler(std::function<void()> clean_up,
                                   const char* if_given_up) {
  sem_init(&wake, 0, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // nohup
    previous_.emplace_back(signal, action);
    action.sa_handler = OnSignal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  thread_ = std::thread([clean_up = std::move(clean_up), if_given_up] {
    while (sem_wait(&wake) != 0) {
    }
    const int signal = received;
    if (signal == 0) return;
    const std::future<void> work = std::async(std::launch::async, clean_up);
    if (!FinishesInTime(work)) std::fputs(if_given_up, stderr);
    std::_Exit(kExitSignal + signal);
  });
}

InterruptHandler::~InterruptHandler() {
  sem_post(&wake);
  thread_.join();
  for (const auto& [signal, action] : previous_) {
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace drover::cli
