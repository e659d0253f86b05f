#include "server/process/launch/leftovers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "server/process/diagnose/procfs.h"
#include "server/process/diagnose/tree.h"

namespace drover::process {

LeftoverWatch::LeftoverWatch(Execution& execution,
                             std::chrono::milliseconds limit)
    : execution_(execution), limit_(limit) {
  // Take the first sample now, as a baseline for the first check.
  meter_.Sample();
  ListProcesses();
}

bool LeftoverWatch::Check() {
  constexpr std::chrono::seconds kTimeToExit{1};
  if (execution_.stopped()) return false;
  const Clock::time_point now = Clock::now();
  if (now - checked_at_ < kInterval) return true;
  // A check is late when an output callback has blocked this thread. That time
  // is not charged to the leftovers.
  const Clock::duration elapsed = std::min<Clock::duration>(
      now - std::exchange(checked_at_, now), 2 * kInterval);
  if (execution_.suspended()) return true;

  const bool had_output = std::exchange(had_output_, false);
  const bool worked = meter_.Sample().made_progress || had_output;
  total_ += elapsed;
  idle_ = worked ? Clock::duration() : idle_ + elapsed;
  ListProcesses();
  if (idle_ < kIdleLimit && total_ < limit_) return true;
  execution_.Stop(kTimeToExit);
  return false;
}

void LeftoverWatch::ListProcesses() {
  const std::optional<pid_t> helper = execution_.helper_pid();
  if (!helper) return;
  processes_.clear();
  for (const pid_t pid : Descendants(*helper)) {
    std::optional<TaskStat> stat = ReadStat(ProcessFolder(pid));
    // Skip zombies. A live process whose main thread has exited also shows as a
    // zombie, but still has other threads.
    if (stat && (stat->state != 'Z' || stat->threads > 1))
      processes_.push_back({pid, std::move(stat->name)});
  }
}

void LeftoverWatch::AddToResult(CommandResult& result) const {
  if (!execution_.stopped() || processes_.empty()) return;
  result.killed_leftovers = processes_;
  // The job's timeout may stop them before the idle limit. If they have been
  // idle for half of their time or more, their only work was probably to start
  // up.
  result.leftovers_were_working =
      idle_ < std::min<Clock::duration>(kIdleLimit, total_ / 2);
}

}  // namespace drover::process
