// Writes a scheduler's state as text, so that two schedulers can be compared.
#pragma once

#include <algorithm>
#include <string>

#include "server/model/job_kind.h"
#include "server/scheduler/scheduler.h"
#include "tests/sim/rule_checker.h"

namespace drover::sim {

// Returns the part of the state that must be the same after a restart.
inline std::string DumpScheduler(const Scheduler& scheduler,
                                 const RuleChecker& checker) {
  std::string text;
  for (v1::Queue& queue : scheduler.DescribeQueues("", 100, WallTime())) {
    queue.clear_oldest_waiting();
    // The latest run times may not be stored yet.
    queue.clear_time_left();
    text += queue.ShortDebugString() + "\n";
  }
  // The store says that an attempt is a probe, but not of which resource.
  const bool ambiguous =
      std::ranges::any_of(checker.open_jobs(), [&](JobId id) {
        const RuleChecker::Job& job = checker.jobs().at(id);
        return job.last.probe() && (job.job_class.resources.size() > 1 ||
                                    !job.last.suspects().empty());
      });
  for (v1::Resource& resource : scheduler.DescribeResources("", 100)) {
    // Whether a kind has its share of limbo depends on the workers' sizes,
    // which are not stored.
    if (IsKind(resource.name()) && !resource.quarantined()) continue;
    for (v1::Resource::Quarantine& quarantine :
         *resource.mutable_quarantines()) {
      if (ambiguous) quarantine.clear_stuck_probes();
      if (ambiguous || resource.automatic()) quarantine.clear_next_probe_time();
    }
    // When the clock is set back, a job stays due in memory but not after a
    // restart.
    if (checker.clock_was_set()) resource.clear_waiting();
    text += resource.ShortDebugString() + "\n";
  }
  for (JobId id(1); checker.jobs().contains(id); ++id) {
    const RuleChecker::Job& job = checker.jobs().at(id);
    if (scheduler.Needs(id)) text += " " + std::to_string(id.value());
    if (!job.last.blocked() || job.last.state() != v1::Job::ACCEPTED) continue;
    v1::Job described;
    described.set_id(id.value());
    described.set_state(job.last.state());
    scheduler.Annotate(described, WallTime());
    text += described.waiting_detail() + "\n";
  }
  for (const auto& [channel, worker] : scheduler.DescribeWorkers()) {
    text += worker.name() + " " +
            std::to_string(worker.reserved().memory_bytes()) + " " +
            std::to_string(worker.reserved().gpus()) + "\n";
  }
  return text;
}

}  // namespace drover::sim
