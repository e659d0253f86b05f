// Decides when to stop a command's leftovers: the processes that outlive its
// main process, such as the gzip of `tee >(gzip >a.gz)`.
#pragma once

#include <chrono>
#include <vector>

#include "server/process/command.h"
#include "server/process/execution.h"
#include "server/process/progress/meter.h"

namespace drover::process {

// Measures the leftovers' progress, and stops them when they have been idle for
// too long or their total time is up. Output counts as progress. Only the
// thread that is in Launcher::Run uses it.
class LeftoverWatch {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};
  // How long leftovers may run without making progress.
  static constexpr std::chrono::seconds kIdleLimit{3};

  LeftoverWatch(Execution& execution, std::chrono::milliseconds limit);

  void NoteOutput() { had_output_ = true; }
  // Stops the leftovers if they have reached a limit. Call it at least every
  // kInterval. Returns false once they have been told to stop.
  bool Check();
  // Adds the leftovers that had to be killed to `result`. Call it once the tree
  // is gone.
  void AddToResult(CommandResult& result) const;

 private:
  using Clock = std::chrono::steady_clock;

  void ListProcesses();

  Execution& execution_;
  const std::chrono::milliseconds limit_;
  Meter meter_{execution_, kIdleLimit};
  Clock::time_point checked_at_ = Clock::now();
  Clock::duration total_{};
  Clock::duration idle_{};
  bool had_output_ = false;
  // The leftovers at the last check before they were told to stop.
  std::vector<CommandResult::Leftover> processes_;
};

}  // namespace drover::process
