// The order in which jobs that are due get their turn.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/statistics.h"

namespace drover {

// Why a lane's jobs cannot run just now.
struct BlockKey {
  enum class Kind {
    kResource,
    kNoWorker,
    kWorkersBusy,
    kSuspendedClient,
    kMissingKey
  };

  Kind kind = Kind::kWorkersBusy;
  // The name of the resource, or of the attachment.
  std::string resource;
  // All else about the lane that the refusal went by. What refuses one lane
  // must refuse every lane that has the same obstacle.
  std::string need;

  auto operator<=>(const BlockKey&) const = default;
};

struct BlockedSet;
struct ClassQueue;

struct Queue {
  // Higher priority first, then the lower id.
  using Rank = std::pair<int64_t, JobId>;

  bool at_limit() const { return limit > 0 && held >= limit; }

  void Count(v1::Job::State state, int64_t more) {
    jobs[state] += more;
    (*reported)[state] += more;
  }

  // Of the jobs in the job table.
  CountByState jobs{};
  // The same, of all the queues that share its entry in the tally.
  CountByState* reported = nullptr;
  std::pair<const std::string, CountByState>* counters = nullptr;

  // The rest is ReadyQueues' own.
  bool paused = false;
  int32_t limit = 0;
  // How many of its jobs workers hold.
  int32_t held = 0;
  int64_t class_queues = 0;
  absl::btree_map<Rank, ClassQueue*> runnable;
  // Lower goes first. A queue keeps its turn while its lanes are parked.
  uint64_t turn = 0;
};

// All the jobs of one profile. If the first of them cannot run, none can, so a
// lane is set aside whole and a blocked backlog costs nothing to pass over.
struct ClassQueue {
  const JobClass* job_class = nullptr;
  Policy policy;
  Queue* queue = nullptr;
  absl::btree_set<JobId> ready;

  // The rest is ReadyQueues' own.
  int64_t job_count = 0;
  // Only a lane that has ready jobs is parked.
  BlockedSet* blocked_in = nullptr;
};

// The lanes that are parked for one obstacle. When that is lifted they leave
// one by one as their turns come, so it costs little to find it there again.
struct BlockedSet {
  // A queue's turn, and a rank in that queue.
  using Position = std::pair<uint64_t, Queue::Rank>;

  const BlockKey* key = nullptr;
  absl::btree_map<std::pair<Queue*, Queue::Rank>, ClassQueue*> class_queues;
  // Their queues by turn, and the reverse. A turn here may be out of date, and
  // is then too early.
  absl::btree_map<uint64_t, Queue*> queues;
  absl::btree_map<Queue*, uint64_t> turns;
  // Set while the obstacle is lifted: no lane here comes before this.
  std::optional<Position> unblocked_from;
};

class ReadyQueues {
 public:
  ReadyQueues(std::shared_ptr<const Catalog> catalog, JobCounters& counters);

  void Reconfigure(std::shared_ptr<const Catalog> catalog);

  // A lane lives from the first Acquire to the last Release.
  ClassQueue& Acquire(const JobClass& job_class);
  static void Acquire(ClassQueue& class_queue) { ++class_queue.job_count; }
  void Release(ClassQueue& class_queue);

  // `due` is when the job became ready, and must be the same for both.
  void AddReady(ClassQueue& class_queue, JobId job, WallTime due);
  void RemoveReady(ClassQueue& class_queue, JobId job, WallTime due);
  // The longest wait of a ready job, of all or of one queue. It may be up to
  // 100 ms too long.
  Duration OldestWait(WallTime now, const Queue* queue = nullptr) const;

  // Next passes over a queue that is paused or at its limit. A queue need have
  // no jobs to be paused.
  void SetPaused(const std::string& name, bool paused);
  void CountHeld(Queue& queue, int32_t more);

  // The lane whose first job is next, or null.
  ClassQueue* Next();
  // Sends the queue of the lane that Next returned to the back of the line.
  void EndTurn(const ClassQueue& class_queue);

  // Next passes over a parked lane until its obstacle is lifted.
  void Block(ClassQueue& class_queue, const BlockKey& key);
  // Lifts those of this kind and resource, whatever their need.
  void Unblock(const BlockKey& key);

  // The resources that lanes name: the first `limit` after `after`.
  std::vector<std::string> ResourcesAfter(const std::string& after,
                                          size_t limit) const;
  // How many ready jobs name it, or none if no lane does.
  std::optional<int64_t> CountReady(const std::string& resource) const;
  // Roughly the memory that the lanes take, apart from their jobs.
  size_t bytes() const { return bytes_; }

  const std::map<JobClass, ClassQueue>& class_queues() const {
    return class_queues_;
  }
  const std::map<std::string, Queue>& queues() const { return queues_; }
  // The unfinished jobs, by the names in JobCounters::finished.
  const std::map<std::string, CountByState>& unfinished() const {
    return unfinished_;
  }
  const std::set<std::string>& paused() const { return paused_; }

 private:
  // Puts the queue in `turns_` or takes it out, as it now belongs.
  void UpdateTurns(Queue& queue);
  void CountDue(const Queue& queue, WallTime due, int64_t more);
  void AddRunnable(ClassQueue& class_queue);
  void RemoveRunnable(ClassQueue& class_queue);
  // Lists it again. Returns its bay, unless it was the last one there.
  BlockedSet* LeaveBlockedSet(ClassQueue& class_queue);
  void MarkUnblocked(BlockedSet& set);
  void MarkBlocked(BlockedSet& set);

  std::shared_ptr<const Catalog> catalog_;
  JobCounters& counters_;
  std::map<JobClass, ClassQueue> class_queues_;
  std::map<std::string, Queue> queues_;
  std::map<std::string, CountByState> unfinished_;
  // How many ready jobs fell due in each tenth of a second: of each queue, and
  // under null of all.
  absl::btree_map<std::pair<const Queue*, WallTime>, int64_t> by_due_;
  std::set<std::string> paused_;
  // The queues that have a runnable lane, and may start a job.
  absl::btree_map<uint64_t, Queue*> turns_;
  std::map<BlockKey, BlockedSet> blocked_sets_;
  absl::btree_set<std::pair<BlockedSet::Position, BlockedSet*>> unblocked_sets_;
  absl::btree_set<std::pair<std::string_view, const ClassQueue*>> by_resource_;
  uint64_t last_turn_ = 0;
  size_t bytes_ = 0;
};

}  // namespace drover
