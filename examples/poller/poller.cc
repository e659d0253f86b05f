// Polls 500 targets on 8 threads. 100 of the targets never answer, and the
// other 400 keep their period all the same.
//
//   poller [ROUNDS]
//
// Runs until every healthy target has been polled ROUNDS times (default 10).

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <iostream>
#include <latch>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "drover/pool.h"

namespace {

using namespace std::chrono_literals;
namespace pool = drover::pool;

constexpr int kTargets = 500;
constexpr int kHung = 100;
constexpr auto kPeriod = 250ms;
constexpr auto kStuckAfter = 100ms;

// When each target answered. Tasks share its ownership, as a hung one may
// outlive main.
class Log {
 public:
  explicit Log(int rounds) : rounds_(rounds) {}

  void Answered(int target) {
    const std::lock_guard lock(mutex_);
    auto& answers = answers_.at(target);
    answers.push_back(std::chrono::steady_clock::now());
    if (std::ssize(answers) == rounds_) pending_.count_down();
  }
  void Hung() { pending_.count_down(); }

  // Until every target has hung or has answered in all the rounds.
  void Wait() { pending_.wait(); }

  // The sorted times between two answers of one target.
  std::vector<pool::Duration> Periods() {
    const std::lock_guard lock(mutex_);
    std::vector<pool::Duration> periods;
    for (const auto& answers : answers_) {
      for (std::size_t i = 1; i < answers.size(); ++i) {
        periods.push_back(answers[i] - answers[i - 1]);
      }
    }
    std::ranges::sort(periods);
    return periods;
  }

 private:
  const int rounds_;
  std::latch pending_{kTargets};
  std::mutex mutex_;
  std::array<std::vector<pool::TimePoint>, kTargets> answers_;  // By mutex_.
};

// Stands for a client library with no timeout.
void Poll(bool answers) {
  if (answers) return std::this_thread::sleep_for(1ms);
  while (true) pause();
}

}  // namespace

int main(int argc, char** argv) {
  int rounds = 10;
  const std::string_view text = argc > 1 ? argv[1] : "10";
  const auto parsed = std::from_chars(text.begin(), text.end(), rounds);
  if (argc > 2 || parsed.ec != std::errc() || parsed.ptr != text.end() ||
      rounds < 2) {
    std::cerr << "usage: poller [ROUNDS]   (ROUNDS is 2 or more)\n";
    return 2;
  }

  const auto log = std::make_shared<Log>(rounds);
  pool::Pool pollers({.slots = 8,
                      .max_limbo = kTargets,
                      .stuck_policy = pool::RunningLongerThan(kStuckAfter)});
  for (int target = 0; target < kTargets; ++target) {
    const bool answers = target % (kTargets / kHung) != 0;
    pool::TaskOptions options{
        .name = (answers ? "healthy " : "hung ") + std::to_string(target),
        .repeat_after = kPeriod};
    if (!answers) {
      options.listener.on_change = [log](auto, const auto&) { log->Hung(); };
    }
    pollers.Submit(
        [log, target, answers] {
          Poll(answers);
          log->Answered(target);
        },
        std::move(options));
  }
  log->Wait();

  const pool::Snapshot snapshot = pollers.Inspect();
  const auto hung = std::ranges::count_if(snapshot.threads, [](const auto& t) {
    return t.detached && t.task && t.task->Describe().starts_with("hung");
  });
  const std::vector<pool::Duration> periods = log->Periods();
  std::cout << kTargets - kHung << " healthy targets were polled " << rounds
            << " times or more\n"
            << "period: asked " << kPeriod / 1ms << " ms, median "
            << periods[periods.size() / 2] / 1ms << " ms, 90th percentile "
            << periods[periods.size() * 9 / 10] / 1ms << " ms\n"
            << hung << " hung targets hold one thread each, in limbo; "
            << snapshot.threads.size() - snapshot.limbo << " of "
            << snapshot.slots << " slots are working\n";
  return hung == kHung && !snapshot.degraded ? 0 : 1;
}
