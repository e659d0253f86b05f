#pragma once

#include <chrono>
#include <vector>

#include "server/process/command.h"
#include "server/process/execution.h"
#include "server/process/progress/meter.h"

namespace drover::process {

// Watches the processes that a command's main process has left behind, such as
// the gzip of `tee >(gzip >a.gz)`, and stops them when they are idle or their
// time is up. For the thread that runs the command.
class LeftoverWatch {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  LeftoverWatch(Execution& execution, const LeftoverLimits& limits);

  void NoteOutput() { had_output_ = true; }
  // Call it at least every kInterval. False once they have been told to stop.
  bool Check();
  // Once the tree is gone: adds those that did not end by themselves.
  void AddToResult(CommandResult& result) const;

 private:
  using Clock = std::chrono::steady_clock;

  void ListProcesses();

  Execution& execution_;
  const LeftoverLimits limits_;
  TreeMeter meter_;
  Clock::time_point checked_at_ = Clock::now();
  Clock::duration total_{};
  Clock::duration idle_{};
  bool had_output_ = false;
  // As of the last check before they were told to stop.
  std::vector<CommandResult::Leftover> processes_;
};

}  // namespace drover::process
