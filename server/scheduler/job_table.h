// The jobs that the scheduler keeps in memory: every unfinished job, and every
// finished job whose attempt a worker still holds.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "server/model/record.pb.h"
#include "server/model/size.h"
#include "server/scheduler/current_step.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/unique_keys.h"

namespace drover {

// The scheduling state of one job. There may be millions, so it is kept small.
// Most fields are stored, and record::Change documents them.
struct Job {
  // Where a waiting job is listed. kTimers is for jobs that are not due yet.
  enum class ListedIn : uint8_t { kNothing, kReadyQueues, kTimers };

  // Whether a worker has an attempt of the job, started or not.
  bool held() const { return hold != record::Change::NOT_HELD; }
  bool started() const {
    return hold == record::Change::RUNNING || hold == record::Change::HUNG;
  }
  const JobClass& job_class() const { return *class_queue->job_class; }
  const Policy& policy() const { return class_queue->policy; }
  const std::string& kind() const { return class_queue->kind; }
  Queue& queue() const { return *class_queue->queue; }

  ClassQueue* class_queue = nullptr;
  // When the job is or was due, or when it started if it has. This is a key of
  // the indexes, so it must not change while the job is listed in one.
  WallTime since;
  // The size of the job's spec.
  uint32_t bytes = 0;
  uint32_t revision = 0;
  uint32_t ticket = 0;
  int32_t attempt = 0;
  int32_t failures = 0;
  WorkerId worker;
  v1::Job::State state = v1::Job::STATE_UNSPECIFIED;
  record::Change::Hold hold = record::Change::NOT_HELD;
  record::Change::Stop stop = record::Change::NOT_STOPPED;
  uint8_t interruptions = 0;
  ListedIn listed_in = ListedIn::kNothing;
  // An attempt was lost before it reported its start. It is stored as
  // `doubted`.
  bool may_crash_worker = false;
  // The attempt has been stuck, so any on_stuck_task has been scheduled.
  bool alerted = false;
  // The held attempt is a probe. It is stored as `probe`.
  bool tests_quarantine = false;
  // This is stored as `blocked`.
  bool awaits_dependencies = false;
  // An attempt may have read the attached client's input.
  bool input_in_doubt = false;
  bool has_unique_key = false;
  // The held attempt has another size than one slot; see JobTable::SizeOf.
  bool sized = false;
  // A running job waits for this one; see Lending.
  bool wanted = false;
};

static_assert(sizeof(Job) <= 64);

// Whether a change is an event that `Watch` streams, or only bookkeeping.
enum class Visibility { kEvent, kHidden };

// Adding a job invalidates every reference to the other jobs.
class JobTable {
 public:
  JobTable(CurrentStep& step, ReadyQueues& ready)
      : step_(step), ready_(ready) {}

  // Adds a job. If the job is new, the caller must fill it in and then Record
  // it.
  Job& Add(JobId id, ClassQueue& class_queue, const Job& fields = {});
  // Adds a job as the store has it.
  Job& Load(const StoredJob& stored);
  // Gives the job a key, which must be free, until the job leaves the table.
  void TakeUniqueKey(JobId id, Job& job, const std::string& key);
  // Moves a job that is not ready to the class that has these suspects. This
  // invalidates references to its old class and policy.
  void SetSuspects(Job& job, std::vector<std::string> suspects);
  // Likewise moves the job to the class that is confined.
  void Confine(Job& job);

  // Sets the size of the job's attempt. Pass kOneSlot when that has ended.
  void SetSize(JobId id, Job& job, const Size& size);
  // What the job's attempt was assigned, or else what the job needs.
  Size SizeOf(JobId id, const Job& job) const {
    if (!job.held()) return job.policy().size;
    return job.sized ? sizes_.at(id) : kOneSlot;
  }

  // Every change to a job ends with this call. It sets the state, adds the
  // job's fields to the commit, and lists the job in the right index. A job
  // that is finished and not held leaves the table, so `job` then dangles.
  record::Change& Record(JobId id, Job& job, v1::Job::State state,
                         Visibility visibility);

  // Moves the jobs whose time has come to the ready queues.
  void FireTimers();
  // The `wanted` jobs that have changed or fallen due since the last call.
  std::vector<JobId> TakeChangedWanted() {
    return std::exchange(changed_wanted_, {});
  }
  // Frees memory after a large backlog has gone. Invalidates references.
  void Shrink() { ShrinkIfSparse(jobs_); }

  Job& at(JobId id) { return jobs_.at(id); }
  const Job& at(JobId id) const { return jobs_.at(id); }
  // Returns null if the job is not in the table.
  Job* Find(JobId id);
  const Job* Find(JobId id) const;
  bool contains(JobId id) const { return jobs_.contains(id); }
  int64_t size() const { return std::ssize(jobs_); }
  bool IsUnfinished(JobId id) const;

  const UniqueKeys& unique_keys() const { return unique_keys_; }
  // Whether a run of this resource's probe task is waiting for a worker.
  bool HasReadyProbe(const std::string& resource) const {
    return ready_probes_.contains(resource);
  }

 private:
  void MoveToClass(Job& job, const JobClass& job_class);
  void AddToIndex(JobId id, Job& job);
  void RemoveFromIndex(JobId id, Job& job);

  CurrentStep& step_;
  ReadyQueues& ready_;

  absl::flat_hash_map<JobId, Job, JobIdHash> jobs_;
  absl::btree_set<std::pair<WallTime, JobId>> timers_;
  absl::flat_hash_map<JobId, Size> sizes_;
  std::vector<JobId> changed_wanted_;
  UniqueKeys unique_keys_;
  std::multiset<std::string> ready_probes_;
};

}  // namespace drover
