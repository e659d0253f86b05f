// Retention: removing old jobs, events and output in the background.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/statusor.h"
#include "server/master/engine.h"
#include "server/master/executor.h"
#include "server/store/sweeper.h"

namespace drover {

class Janitor {
 public:
  // `executor` must be the one thread that reschedules: see input::Sweep. The
  // janitor works until that stops.
  Janitor(Store& store, Engine& engine, Executor& executor)
      : store_(store), engine_(engine), executor_(executor) {}

  void Start();

  // As last seen. Thread-safe.
  int64_t store_bytes() const { return store_bytes_; }

 private:
  void Tick();
  // Returns whether there was anything to do.
  absl::StatusOr<bool> SweepOnce();

  Store& store_;
  Engine& engine_;
  Executor& executor_;
  Sweeper sweeper_;
  std::atomic<int64_t> store_bytes_ = 0;
  // A lasting failure is logged once.
  bool failing_ = false;
};

}  // namespace drover
