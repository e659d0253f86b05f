// A pool on a fake clock, with helpers that hang tasks and record their events.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "drover/pool.h"

namespace drover::pool {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

class FakeClock : public Clock {
 public:
  TimePoint Now() const override { return now_; }
  void Advance(Duration by) { now_ = Now() + by; }

 private:
  std::atomic<TimePoint> now_{TimePoint(1h)};
};

// Blocks the threads that call Pass until Open is called. Copies share state.
class Gate {
 public:
  void Pass() const {
    std::unique_lock lock(state_->mutex);
    ++state_->arrivals;
    state_->changed.notify_all();
    state_->changed.wait(lock, [this] { return state_->open; });
  }
  void AwaitArrivals(int count) const {
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->arrivals >= count; });
  }
  void Open() const {
    const std::lock_guard lock(state_->mutex);
    state_->open = true;
    state_->changed.notify_all();
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int arrivals = 0;
    bool open = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Records the calls of a task's listener, by name.
class Events {
 public:
  TaskOptions Listening(TaskOptions options = {}) {
    options.listener = {
        .on_start = [this](const Task&) { Add("start"); },
        .on_change =
            [this](Change change, const Activity& activity) {
              if (change == Change::kMoving) return Add("moving");
              if (change == Change::kDetached) return Add("detached");
              Add(activity.detached ? "stuck" : "stuck in slot");
            },
        .on_end =
            [this](const Task&, const Outcome& outcome) {
              Add(outcome.error ? "error" : outcome.late ? "late" : "end");
            }};
    return options;
  }
  std::vector<std::string> AtLeast(std::size_t count) {
    std::unique_lock lock(mutex_);
    added_.wait_for(lock, 60s, [&] { return events_.size() >= count; });
    return events_;
  }

 private:
  void Add(const char* event) {
    const std::lock_guard lock(mutex_);
    events_.emplace_back(event);
    added_.notify_all();
  }
  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<std::string> events_;
};

inline void AwaitStop(const Context& context) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, context.stop_token(),
                                     [] { return false; });
}

class PoolTest : public ::testing::Test {
 protected:
  Pool& Start() { return pool_.emplace(options_); }

  // Advances the clock, and waits until the watcher has ticked at the new time.
  void Advance(Duration by) {
    clock_->Advance(by);
    ASSERT_TRUE(
        Eventually([&] { return pool_->last_tick() == clock_->Now(); }));
  }

  // Submits a task and returns once it is blocked at `gate`.
  Future<int> Hang(const Gate& gate, TaskOptions options = {}) {
    auto future = pool_->Submit(
        [gate](Context& context) {
          gate.Pass();
          return static_cast<int>(context.slot());
        },
        std::move(options));
    gate.AwaitArrivals(1);
    return future;
  }

  void TearDown() override { gate_.Open(); }

  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  Options options_{.slots = 1,
                   .stuck_policy = RunningLongerThan(10s),
                   .tick = 1ms,
                   .suspension_after = 1h,
                   .shutdown_grace = 60s,
                   .clock = clock_};
  Gate gate_;
  Events events_;
  std::optional<Pool> pool_;
};

}  // namespace drover::pool
