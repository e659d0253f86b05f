// The data that passes between the scheduler and the store: the commits that
// are written, and what is read back after a restart or for a call.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/base/time.h"
#include "drover/v1/work_manager.pb.h"
#include "server/model/dependency_outcome.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/output.h"
#include "server/model/record.pb.h"
#include "server/model/saved_state.h"
#include "server/model/submission.h"

namespace drover {

// The jobs of one Schedule call. They get consecutive ids, starting at `first`.
struct AcceptedBatch {
  JobId first;
  WallTime time;
  // Jobs whose unique key was already taken have been left out, so this may be
  // empty. `duplicates` lists them.
  std::shared_ptr<const Submission> submission;
  record::Duplicates duplicates;
};

// Records that a job finished while it waited for a dependency, so that
// rescheduling the dependency can find it.
using DependencyLink = record::Claim;

// Puts or deletes a DependencyLink.
struct DependencyLinkWrite {
  JobId dependency;
  JobId dependant;
  // The change that finished the dependant, or zero to delete the link.
  ChangeId change;
  // Whether the dependant failed because of this dependency.
  bool decisive = false;
};

// What one round of retention removes from the store.
struct Removal {
  // The events up to and including this one are removed.
  ChangeId horizon;
  // The removed events that have a row in the `details` table.
  std::vector<std::pair<JobId, ChangeId>> events_with_details;
  // For each job, the output of the attempts before the given one is removed.
  std::map<JobId, int32_t> old_attempts;
  // The jobs that are removed entirely, in order of id.
  std::vector<JobId> jobs;
  // The store has a list of retained jobs, which are old enough to remove but
  // are still needed. `no_longer_retained` are taken off that list, and then
  // `retained` are added to it.
  std::vector<JobId> no_longer_retained;
  std::vector<JobId> retained;
  // The workers that left before the oldest remaining event are removed.
  std::vector<WorkerId> workers;
};

// Everything that one step of the scheduler stores. It is written atomically.
struct Commit {
  std::vector<AcceptedBatch> batches;
  // The changes are in order of id.
  std::vector<record::Change> changes;
  std::vector<record::Worker> workers;
  // A resource whose record has no hang counts (`gates`) is deleted.
  std::vector<record::Resource> resources;
  // A kind whose record has no run times is deleted.
  std::vector<record::RunTimes> run_times;
  std::vector<OutputChunk> output;
  // The queues that were paused (true) or resumed (false), in order.
  std::vector<std::pair<std::string, bool>> pauses;
  // These two are applied in order. The scheduler has already replaced the
  // batch indexes in `saved_states` by job ids.
  std::vector<SavedStateWrite> saved_states;
  std::vector<DependencyLinkWrite> dependency_links;
  // Removals and dependency links always come with a change, so empty() need
  // not look at them.
  std::vector<Removal> removals;

  bool empty() const {
    return batches.empty() && changes.empty() && workers.empty() &&
           resources.empty() && run_times.empty() && output.empty() &&
           pauses.empty() && saved_states.empty();
  }
};

// A store's identity, and the latest number that it has used of each kind.
struct StoreHead {
  // A random number, chosen when the store is created.
  uint32_t store_id = 0;
  Epoch epoch;
  JobId last_job;
  ChangeId last_change;
  // The events up to this one have been removed.
  ChangeId horizon;
};

// Everything but the jobs that a new scheduler needs from the store.
struct RecoveredState {
  StoreHead head;
  std::vector<record::Worker> workers;
  std::vector<record::Resource> resources;
  std::vector<std::string> paused_queues;
  std::vector<SavedState> saved_states;
  // True when the scheduler is rebuilt after a failed commit, without a
  // restart. The built-in workers among `workers` are then still alive, and
  // will reconnect.
  bool same_process = false;
  std::vector<record::RunTimes> run_times;
};

// The fields of a stored job that the scheduler needs.
struct StoredJob {
  JobId id() const { return JobId(last.job_id()); }

  // The job's latest change, which holds all of its scheduling state.
  record::Change last;
  JobClass job_class;
  // The size of the job's spec.
  uint32_t bytes = 0;
  std::string unique_key;
  // The ids are sorted and distinct.
  std::vector<JobId> dependencies;
};

// What a Reschedule call reads from the store before it goes to the scheduler.
struct RescheduleSet {
  // The jobs that the caller named, in order of id.
  std::vector<StoredJob> jobs;
  // Other jobs that failed because they depend on `jobs`, directly or not.
  std::vector<StoredJob> dependants;
  // The outcomes of the dependencies of `jobs` and `dependants`.
  OutcomeLookup lookup;
};

}  // namespace drover
