#include "server/process/launch/leftovers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {

LeftoverWatch::LeftoverWatch(Execution& execution, const LeftoverLimits& limits)
    : execution_(execution), limits_(limits) {
  // The first look has nothing to compare with.
  meter_.MadeProgress(execution_);
  ListProcesses();
}

bool LeftoverWatch::Check() {
  constexpr std::chrono::seconds kTimeToExit{1};
  if (execution_.stopped()) return false;
  const Clock::time_point now = Clock::now();
  if (now - checked_at_ < kInterval) return true;
  // A check is late when the output's reader has held this thread up.
  const Clock::duration elapsed = std::min<Clock::duration>(
      now - std::exchange(checked_at_, now), 2 * kInterval);
  if (execution_.suspended()) return true;

  const bool had_output = std::exchange(had_output_, false);
  const bool worked = meter_.MadeProgress(execution_) || had_output;
  total_ += elapsed;
  idle_ = worked ? Clock::duration() : idle_ + elapsed;
  ListProcesses();
  if (idle_ < limits_.idle && total_ < limits_.total) return true;
  execution_.Stop(kTimeToExit);
  return false;
}

void LeftoverWatch::ListProcesses() {
  const std::optional<pid_t> helper = execution_.helper_pid();
  if (!helper) return;
  processes_.clear();
  for (const pid_t pid : Descendants(*helper)) {
    std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
    // A process whose first thread has exited shows as a zombie too.
    if (stat && (stat->state != 'Z' || stat->threads > 1))
      processes_.push_back({pid, std::move(stat->name)});
  }
}

void LeftoverWatch::AddToResult(CommandResult& result) const {
  if (!execution_.stopped() || processes_.empty()) return;
  result.killed_leftovers = processes_;
  // A timeout may stop them early, when merely starting was their last work.
  result.leftovers_were_working =
      idle_ < std::min<Clock::duration>(limits_.idle, total_ / 2);
}

}  // namespace drover::process
