// What the master asks a store to make durable, and what it needs back after a
// restart.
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

struct AcceptedBatch {
  JobId first;
  WallTime time;
  // Without the duplicates, and so perhaps without any job.
  std::shared_ptr<const Submission> submission;
  record::Duplicates duplicates;
};

// Records that a job finished while it waited for a dependency, so that
// rescheduling the dependency can find it. The message keeps its released name,
// as it is part of the stored format.
using DependencyLink = record::Claim;

// Puts or deletes a DependencyLink.
struct DependencyLinkWrite {
  JobId dependency;
  JobId dependant;
  // None deletes it.
  ChangeId change;
  bool decisive = false;
};

// One round of retention.
struct Removal {
  // The events up to this one go.
  ChangeId horizon;
  // Of those, the ones whose details are apart.
  std::vector<std::pair<JobId, ChangeId>> detailed;
  // Of each of these jobs, the output of the attempts before this one goes.
  std::map<JobId, int32_t> old_attempts;
  // These go whole. Sorted.
  std::vector<JobId> jobs;
  // A job that is old but still needed is listed, to be looked at again. These
  // leave that list, and then these join it.
  std::vector<JobId> unlisted;
  std::vector<JobId> retained;
  // These had gone before the oldest event that is kept.
  std::vector<WorkerId> workers;
};

// Written whole or not at all.
struct Commit {
  std::vector<AcceptedBatch> batches;
  // In order of id.
  std::vector<record::Change> changes;
  std::vector<record::Worker> workers;
  // One with no gates is removed.
  std::vector<record::Resource> resources;
  std::vector<OutputChunk> output;
  // In order: each queue's name, and whether it is now paused.
  std::vector<std::pair<std::string, bool>> pauses;
  // In order, and with every place turned into a job.
  std::vector<SavedStateWrite> saved_states;
  // In order.
  std::vector<DependencyLinkWrite> dependency_links;
  // These come with a change, as claims do.
  std::vector<Removal> removals;

  bool empty() const {
    return batches.empty() && changes.empty() && workers.empty() &&
           resources.empty() && output.empty() && pauses.empty() &&
           saved_states.empty();
  }
};

// Where a store's numbering stands.
struct StoreHead {
  // Random, and fixed when the store is made.
  uint32_t store_id = 0;
  Epoch epoch;
  JobId last_job;
  ChangeId last_change;
  // The events up to this one have been removed.
  ChangeId horizon;
};

// What a store holds besides its jobs.
struct RecoveredState {
  StoreHead head;
  std::vector<record::Worker> workers;
  std::vector<record::Resource> resources;
  std::vector<std::string> paused_queues;
  std::vector<SavedState> saved_states;
  // Whether the local workers among `workers` are of this process, and so may
  // come back.
  bool same_process = false;
};

// As much of a stored job as the scheduler needs.
struct StoredJob {
  record::Change last;
  JobClass job_class;
  uint32_t bytes = 0;
  std::string unique_key;
  // Sorted and distinct.
  std::vector<JobId> dependencies;
};

// What a Reschedule needs from the store.
struct RescheduleSet {
  // Those that were asked for, in order of id.
  std::vector<StoredJob> jobs;
  // The others that failed because of those, directly or not.
  std::vector<StoredJob> dependants;
  // The dependencies of both.
  OutcomeLookup lookup;
};

}  // namespace drover
