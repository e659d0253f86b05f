// The real scheduler and recovery over the memory store, without the master's
// threads. The simulation and the scheduler's unit tests drive it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/master/core/recovery.h"
#include "server/scheduler/scheduler.h"
#include "server/store/finished_jobs.h"
#include "server/store/job_reader.h"
#include "server/store/memory/memory_store.h"
#include "server/store/removal_planner.h"
#include "tests/store_calls.h"

namespace drover::sim {

using drover::Must;

// Returns the fake clocks' readings at `elapsed` after the start of a test.
inline Instant At(Duration elapsed) {
  return {.wall = WallTime(std::chrono::seconds(1'800'000'000)) + elapsed,
          .steady = SteadyTime(std::chrono::hours(1)) + elapsed};
}

// Every method throws if the store fails.
class StoredScheduler {
 public:
  Scheduler& scheduler() { return *scheduler_; }
  JobReader Read() { return Must(JobReader::Open(*store_)); }

  // Begins a new epoch, and replaces the scheduler with one that is recovered
  // from the store.
  void Restart(const SchedulerOptions& options,
               const std::shared_ptr<const Catalog>& catalog, Instant now,
               bool same_process) {
    head_ = Must(store_->BeginEpoch());
    scheduler_ = Rebuild(options, catalog, now, same_process);
  }

  // Recovers a second scheduler from the store, and leaves the current one
  // running.
  std::unique_ptr<Scheduler> Rebuild(
      const SchedulerOptions& options,
      const std::shared_ptr<const Catalog>& catalog, Instant now,
      bool same_process) {
    return Must(RecoverScheduler(
        *store_, head_, options, catalog, [now] { return now; }, same_process,
        counters_));
  }

  void Write(std::span<Commit* const> commits) {
    MustWrite(commits, head_, *store_);
  }

  StoredJob Load(JobId id) {
    JobReader reader = Read();
    return Must(reader.ReadStoredJob(Must(reader.HistoryOf(id)).back()));
  }

  // These build the input of a call, reading from the store what the master
  // would read for it.
  input::Submit MakeSubmit(CallId call,
                           std::shared_ptr<const Submission> submission) {
    JobReader reader = Read();
    OutcomeLookup lookup =
        Must(LookUpOutcomes(reader, submission->dependencies));
    return {.call = call,
            .submission = std::move(submission),
            .lookup = std::move(lookup)};
  }

  input::Reschedule MakeReschedule(CallId call, std::span<const JobId> jobs,
                                   bool all_or_nothing) {
    JobReader reader = Read();
    return {call, Must(LookUpRescheduleSet(reader, jobs)), all_or_nothing};
  }

  std::optional<input::Sweep> MakeSweep(CallId call,
                                        const RetentionRules& rules,
                                        WallTime now) {
    const auto drop_needed_jobs = [this](std::vector<JobId>& jobs) {
      std::erase_if(jobs, [&](JobId job) { return scheduler_->Needs(job); });
    };
    JobReader reader = Read();
    auto removal =
        Must(removal_planner_.Plan(reader, rules, now, drop_needed_jobs));
    if (!removal) return std::nullopt;
    return input::Sweep{call, reader.head().last_change, *std::move(removal)};
  }

 private:
  std::unique_ptr<Store> store_ = MakeMemoryStore();
  StoreHead head_;
  JobCounters counters_;
  RemovalPlanner removal_planner_;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace drover::sim
