// The scheduler makes every decision about jobs. It is a step function with no
// I/O, threads or clock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/scheduler/admission.h"
#include "server/scheduler/attempts.h"
#include "server/scheduler/estimates.h"
#include "server/scheduler/explain.h"
#include "server/scheduler/job_control.h"
#include "server/scheduler/lending.h"
#include "server/scheduler/membership.h"
#include "server/scheduler/options.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/removal_filter.h"
#include "server/scheduler/step.h"

namespace drover {

// The attempt that a worker holds, and how to reach that worker.
struct AttemptLocation {
  int32_t attempt = 0;
  uint32_t ticket = 0;
  // Zero while the worker is disconnected.
  ChannelId channel;
  bool manages_streams = false;
  // The name of the job's attachment, if it has one.
  std::string attachment;
};

// Owns the parts of the scheduler, hands each input to its part, and runs the
// phases of a step in order. It is not thread-safe.
//
// The scheduler runs ahead of the disk: it assumes that each step's commit will
// succeed. If one fails, the master discards the scheduler and builds another
// from the store.
class Scheduler {
 public:
  // `counters` must outlive the scheduler.
  Scheduler(const SchedulerOptions& options,
            const std::shared_ptr<const Catalog>& catalog,
            const RecoveredState& recovered, Instant now,
            JobCounters& counters);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Before the first step, call this for each stored job that is unfinished or
  // still held by a worker.
  void Restore(const StoredJob& stored);

  // Runs one step, moving from the inputs. A worker's message must have passed
  // CheckProtocol.
  Step Run(Instant now, std::span<Input> inputs);
  // Returns a last step, which stores the run times that are not stored yet.
  Step Finish();

  // The remaining methods only read, and may see state that is not yet durable.

  // The attempt's number, if the worker with this instance id holds the ticket.
  std::optional<int32_t> HeldAttempt(const std::string& instance,
                                     Ticket ticket) const;
  // How much output the store keeps for the attempt of a job that is held.
  OutputLimit OutputLimitOf(JobId id) const;
  // Returns nothing unless a worker holds an attempt of the job.
  std::optional<AttemptLocation> LocationOf(JobId id) const;
  // The channel of the worker that has started the job, or zero.
  ChannelId ChannelRunning(JobId id) const;
  // Adds what is not stored to a job that was read from the store: what it
  // waits for or its progress, its size and its estimate.
  void Annotate(v1::Job& job, WallTime now) const;
  // Says what deadlock the job's wait for other jobs is in, or returns "".
  std::string DescribeDeadlock(JobId id) const;
  // The estimates of the jobs that have started on the workers at these
  // channels.
  std::map<JobId, v1::Estimate> EstimatesOn(const std::set<ChannelId>& channels,
                                            WallTime now) const {
    return estimates_.OfJobsOn(channels, now);
  }
  // Whether retention must keep the job.
  bool Needs(JobId id) const { return removal_filter_.Needs(id); }

  // Up to `limit` queues whose names sort after `after`, in order of name.
  std::vector<v1::Queue> DescribeQueues(const std::string& after, size_t limit,
                                        WallTime now) const;
  v1::Queue DescribeQueue(const std::string& name, WallTime now) const;
  // Up to `limit` resources whose names sort after `after`, in order of name.
  std::vector<v1::Resource> DescribeResources(const std::string& after,
                                              size_t limit) const {
    return explain::DescribeResources(resources_, ready_, after, limit);
  }
  // Returns nothing if no job, configuration or past hang names the resource.
  std::optional<v1::Resource> DescribeResource(const std::string& name) const {
    return explain::DescribeResource(resources_, ready_, name);
  }
  // What the master knows of each worker, and the channel to ask it for more.
  std::vector<std::pair<ChannelId, v1::Worker>> DescribeWorkers() const {
    return explain::DescribeWorkers(workers_);
  }
  SchedulerGauges ReadGauges(WallTime now) const;

 private:
  // Hands the input to the part that deals with it, and replies to a call.
  void Apply(Input& next);
  void Submit(input::Submit& submit);
  void Reconfigure(const Catalog& catalog);
  void WriteSavedState(SavedStateWrite write);
  // Commits what has happened to resources in this step, and passes it on to
  // the parts that it affects.
  void ApplyResourceChanges();

  const SchedulerOptions options_;
  // The parts refer to this copy, which a reload overwrites.
  Catalog catalog_;
  JobCounters& counters_;

  // The parts. Each uses only parts that are declared above it.
  CurrentStep step_;
  ReadyQueues ready_{catalog_, counters_};
  JobTable jobs_{step_, ready_};
  WorkerTable workers_;
  Resources resources_{catalog_, workers_, step_.now().wall};
  RunTimes run_times_{step_};
  Estimates estimates_{run_times_, jobs_, ready_, workers_};
  RecentOutcomes recent_{step_.last_change()};
  Dependencies dependencies_{step_, jobs_, recent_};
  Eligibility eligibility_{catalog_, step_,      ready_,
                           workers_, resources_, dependencies_};
  Holds holds_{jobs_, workers_, resources_, eligibility_};
  Lending lending_{step_, jobs_, workers_, dependencies_, eligibility_};
  Placement placement_{options_.router, step_,      jobs_,      ready_,
                       workers_,        resources_, run_times_, eligibility_,
                       holds_,          lending_};
  Pauses pauses_{step_, jobs_, ready_, workers_, eligibility_};
  JobAdmission admission_;
  Attempts attempts_{options_.seed, step_,  counters_,  jobs_,   workers_,
                     run_times_,    holds_, admission_, lending_};
  Membership membership_{options_.lease, step_,    counters_,
                         jobs_,          workers_, resources_,
                         eligibility_,   pauses_,  attempts_};
  JobControl control_{options_,      step_,      jobs_,    recent_,
                      dependencies_, admission_, attempts_};
  RemovalFilter removal_filter_{step_, counters_, jobs_, recent_,
                                dependencies_};
};

}  // namespace drover
