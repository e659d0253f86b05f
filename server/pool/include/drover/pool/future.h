// Runs plain functions as tasks, and provides futures for their results.

#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "drover/pool/task.h"

namespace drover::pool {

inline constexpr Duration kForever = Duration::max();

// Callbacks for the events of a task, under the same rules as Task::OnChange
// and Task::OnEnd. Any member may be empty.
struct Listener {
  std::function<void(const Task&)> on_start;  // Runs on the task's thread.
  std::function<void(Change, const Activity&)> on_change;
  std::function<void(const Task&, const Outcome&)> on_end;
};

struct TaskOptions {
  std::string name;          // Returned by Task::Describe.
  StuckPolicy stuck_policy;  // If empty, the pool's policy applies.
  Listener listener;
  // Makes the task periodic, with this pause between runs. It must be positive.
  // The task's future becomes ready only when the task is cancelled.
  std::optional<Duration> repeat_after;
};

// Thrown by Future::Get for a task that was withdrawn while it was queued.
class Withdrawn : public std::runtime_error {
 public:
  Withdrawn() : std::runtime_error("the task was withdrawn from its pool") {}
};

namespace internal {

// Returns the time `timeout` from now, or TimePoint::max() on overflow.
TimePoint DeadlineIn(Duration timeout);

template <typename F>
auto Invoke(F& function, Context& context) {
  if constexpr (std::invocable<F&, Context&>) {
    return function(context);
  } else {
    return function();
  }
}

template <typename F>
using ResultOf = decltype(Invoke(std::declval<F&>(), std::declval<Context&>()));

// A task that follows TaskOptions and keeps the result of its last run.
template <typename T>
class ResultTask : public Task {
 public:
  explicit ResultTask(TaskOptions options)
      : Task(options.repeat_after), options_(std::move(options)) {}

  std::string Describe() const override { return options_.name; }

  // Returns the value or throws, as Future::Get does. Requires finished().
  std::add_lvalue_reference_t<T> Result() {
    if (phase() == Phase::kWithdrawn) throw Withdrawn();
    if (error_) std::rethrow_exception(error_);
    if constexpr (!std::is_void_v<T>) return *value_;
  }

 protected:
  template <typename F>
  void RunAndKeep(F& function, Context& context) {
    error_ = nullptr;
    try {
      if (options_.listener.on_start) options_.listener.on_start(*this);
      if constexpr (std::is_void_v<T>) {
        Invoke(function, context);
      } else {
        value_.emplace(Invoke(function, context));
      }
    } catch (...) {
      error_ = std::current_exception();
      throw;
    }
  }

  bool periodic() const { return options_.repeat_after.has_value(); }

 private:
  std::optional<bool> IsStuck(const Activity& activity) override {
    if (!options_.stuck_policy) return std::nullopt;
    return options_.stuck_policy(activity);
  }
  void OnChange(Change change, const Activity& activity) override {
    if (options_.listener.on_change) {
      options_.listener.on_change(change, activity);
    }
  }
  void OnEnd(const Outcome& outcome) override {
    if (options_.listener.on_end) options_.listener.on_end(*this, outcome);
  }

  const TaskOptions options_;
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>>
      value_;
  std::exception_ptr error_;
};

template <typename F>
class FunctionTask final : public ResultTask<ResultOf<F>> {
 public:
  FunctionTask(F function, TaskOptions options)
      : ResultTask<ResultOf<F>>(std::move(options)),
        function_(std::move(function)) {}

 private:
  void Run(Context& context) override {
    if (this->periodic()) return this->RunAndKeep(*function_, context);
    // The destructors of the function's captures can hang too, so they run
    // here, while the task is still being watched.
    F function = std::move(*function_);
    function_.reset();
    this->RunAndKeep(function, context);
  }

  std::optional<F> function_;
};

}  // namespace internal

// The result of a submitted function. Copies share the result, destroying a
// future does not wait, and a future may outlive its pool. A stuck task still
// delivers its result if it ever ends.
template <typename T>
class Future {
 public:
  explicit Future(std::shared_ptr<internal::ResultTask<T>> task)
      : task_(std::move(task)) {}

  // The task, on which to call Withdraw, Cancel or phase.
  Task& task() const { return *task_; }
  bool ready() const { return task_->finished(); }

  // Waits for the task to finish. Returns false if `timeout` passed first.
  bool Wait(Duration timeout = kForever) const {
    const std::array<Task*, 1> tasks = {task_.get()};
    return Task::WaitForAny(tasks, internal::DeadlineIn(timeout)).has_value();
  }

  // Waits, then returns the value, which lives as long as any copy of this
  // future. Rethrows what the function threw, or throws Withdrawn.
  std::add_lvalue_reference_t<T> Get() const {
    Wait();
    return task_->Result();
  }

 private:
  std::shared_ptr<internal::ResultTask<T>> task_;
};

// Waits for every future of a range. Returns false if `timeout` passed first.
template <typename Futures>
bool WaitForAll(const Futures& futures, Duration timeout = kForever) {
  const TimePoint deadline = internal::DeadlineIn(timeout);
  return std::ranges::all_of(futures, [deadline](const auto& future) {
    const std::array<Task*, 1> tasks = {&future.task()};
    return Task::WaitForAny(tasks, deadline).has_value();
  });
}

// Waits for any future of a range to be ready, and returns its index. Returns
// nothing after `timeout`, or if the range is empty.
template <typename Futures>
std::optional<std::size_t> WaitForAny(const Futures& futures,
                                      Duration timeout = kForever) {
  std::vector<Task*> tasks;
  tasks.reserve(std::size(futures));
  for (const auto& future : futures) tasks.push_back(&future.task());
  return Task::WaitForAny(tasks, internal::DeadlineIn(timeout));
}

}  // namespace drover::pool
