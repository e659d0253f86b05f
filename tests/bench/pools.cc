// Prints the tasks a second of drover::pool, watched, and then of the plainest
// pool there is: a mutex, a condition variable and a future a task.
//
//   bench_pools TASKS

#include <condition_variable>
#include <deque>
#include <future>
#include <iostream>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "drover/pool.h"

namespace {

constexpr int kThreads = 2;
constexpr int kInFlight = 10'000;

class PlainPool {
 public:
  PlainPool() {
    for (int i = 0; i < kThreads; ++i)
      threads_.emplace_back([this] { Work(); });
  }

  ~PlainPool() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    arrived_.notify_all();
  }

  template <typename Function>
  std::future<int> Submit(Function function) {
    std::packaged_task<int()> task(function);
    std::future<int> future = task.get_future();
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back(std::move(task));
    }
    arrived_.notify_one();
    return future;
  }

 private:
  void Work() {
    while (true) {
      std::unique_lock lock(mutex_);
      arrived_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      if (stopping_) return;
      std::packaged_task<int()> task = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::packaged_task<int()>> queue_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

template <typename Pool, typename Get>
double Rate(Pool& pool, int tasks, Get get) {
  const auto submit = [&](int number) {
    return pool.Submit([number] { return number; });
  };
  std::vector<decltype(submit(0))> futures;
  futures.reserve(kInFlight);
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < tasks; done += kInFlight) {
    for (int i = 0; i < kInFlight; ++i) futures.push_back(submit(i));
    for (int i = 0; i < kInFlight; ++i) {
      if (get(futures[i]) != i) throw std::logic_error("a wrong result");
    }
    futures.clear();
  }
  return tasks /
         std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
             .count();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int tasks = std::stoi(argv[1]);
  drover::pool::Pool watched({.slots = kThreads,
                              .stuck_policy = drover::pool::RunningLongerThan(
                                  std::chrono::minutes(1))});
  std::cout << Rate(watched, tasks, [](auto& future) { return future.Get(); });
  PlainPool plain;
  std::cout << ' '
            << Rate(plain, tasks, [](auto& future) { return future.get(); })
            << '\n';
}
