// A Meter tells whether a command or a handler's thread is making progress, and
// whether it has a good reason if it is not. The caller accounts for heartbeats
// and for new output.
//
// A sample takes 20 to 300 microseconds. It reads /proc, which can block, so
// never sample on the watchdog's thread. Any interval from 20 ms to hours
// works, but sample at least four times within a window. One thread at a time
// may use a meter.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "server/process/execution.h"
#include "server/process/progress/activity.h"
#include "server/process/progress/awaited_work.h"
#include "server/process/progress/progress_rule.h"
#include "server/process/progress/reading.h"
#include "server/process/progress/sampler.h"

namespace drover::process {

class Meter {
 public:
  // `window` is how long the job may go without progress. The longer it is, the
  // more work it takes to count as progress.
  Meter(const Execution& execution, std::chrono::nanoseconds window)
      : execution_(&execution), window_(window), rule_(window) {}
  // Measures the thread of this process whose gettid() is `tid`.
  Meter(pid_t tid, std::chrono::nanoseconds window)
      : tid_(tid), window_(window), rule_(window) {}

  // Takes a sample. The first has no baseline, and reports progress. While a
  // command has no tree, before and after Run, there is no sample and no
  // progress. `take_output` gives the output since the last sample.
  // `look_for_reasons` asks for the rest of the Reading, which costs more.
  Reading Sample(const std::function<OutputActivity()>& take_output = {},
                 bool look_for_reasons = false);

 private:
  const Execution* const execution_ = nullptr;
  const pid_t tid_ = 0;
  const std::chrono::nanoseconds window_;
  std::unique_ptr<Sampler> sampler_;
  ProgressRule rule_;
  std::optional<AwaitedWork> awaited_;
};

}  // namespace drover::process
