#include "server/master/core/retention.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"

namespace drover {

void Retention::Tick() {
  constexpr Duration kIdlePause = std::chrono::seconds(1);
  // Nothing more is removed until the store has given back the space that the
  // last sweep freed.
  const bool maintaining = context_.store.Maintain();
  context_.disk_guard.Recheck();
  const absl::StatusOr<bool> swept = SweepOnce(/*only_measure=*/maintaining);
  // A store that is unreachable or cannot be written is reported by the
  // committer, so only other errors are logged here.
  const bool failed = !swept.ok() && !absl::IsUnavailable(swept.status()) &&
                      !absl::IsAborted(swept.status());
  if (failed && !failing_) {
    Log(LogLevel::kError, "old jobs cannot be removed",
        {{"why", std::string(swept.status().message())}});
  }
  failing_ = failed;
  executor_.PostAfter(
      maintaining || swept.value_or(false) ? Duration(0) : kIdlePause,
      [this] { Tick(); });
}

absl::StatusOr<bool> Retention::SweepOnce(bool only_measure) {
  const auto drop_needed_jobs = [this](std::vector<JobId>& jobs) {
    std::ignore = loop_.VisitScheduler([&](const Scheduler& scheduler) {
      std::erase_if(jobs, [&](JobId job) { return scheduler.Needs(job); });
    });
    std::ignore = TakeNeededByClients(jobs);
  };
  // The block releases the snapshot before this thread waits for the commit.
  input::Sweep sweep;
  {
    DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(context_.store));
    DROVER_ASSIGN_OR_RETURN(store_bytes_, reader.snapshot().Bytes());
    if (only_measure || attachments_.awaiting_clients()) return false;
    DROVER_ASSIGN_OR_RETURN(
        std::optional<Removal> removal,
        removal_planner_.Plan(reader, context_.catalog.Get()->retention,
                              Instant::Now().wall, drop_needed_jobs,
                              context_.store.disk_space()));
    if (!removal) return false;
    for (const JobId job : TakeNeededByClients(removal->jobs))
      removal->retained.push_back(job);
    attachments_.RetainUnreadAttempts(removal->old_attempts);
    sweep = {.as_of = reader.head().last_change,
             .removal = *std::move(removal)};
  }
  DROVER_RETURN_IF_ERROR(
      context_.CallSchedulerAndWait(std::move(sweep)).status());
  return true;
}

std::vector<JobId> Retention::TakeNeededByClients(
    std::vector<JobId>& jobs) const {
  const std::vector<JobId> kept = attachments_.KeptAmong(jobs);
  std::vector<JobId> needed;
  std::erase_if(jobs, [&](JobId job) {
    if (!std::ranges::binary_search(kept, job) &&
        !context_.commit_bus.IsAwaited(job))
      return false;
    needed.push_back(job);
    return true;
  });
  return needed;
}

}  // namespace drover
