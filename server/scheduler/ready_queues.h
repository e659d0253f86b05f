// Orders the jobs that are ready, which means due and not waiting for
// dependencies. Queues take turns, one job each. Within a queue the higher
// priority goes first, and then the lower id.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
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

// Why a job may not run now. Eligibility decides that.
struct Refusal {
  v1::Job::WaitingFor reason = v1::Job::SLOT;
  // The name of what the job waits for, such as a resource, if it has one.
  std::string subject;
  // An opaque key for everything else about the job that the rule looked at.
  // Jobs whose refusals are equal must pass or fail the rule together.
  std::string need;
  // Whether the job is checked again in every step. If not, it is passed over
  // until ReadyQueues::Unblock is called with `reason` and `subject`.
  bool recheck_each_step = false;

  auto operator<=>(const Refusal&) const = default;
};

struct BlockedSet;
struct ClassQueue;

// A named queue. It exists while the job table has a job of it.
struct Queue {
  // A job's negated priority and its id. The lowest rank goes first.
  using Rank = std::pair<int64_t, JobId>;

  bool at_limit(int32_t lent_places = 0) const {
    return limit > 0 && held - lent_places >= limit;
  }

  void Count(v1::Job::State state, int64_t delta) {
    jobs[state] += delta;
    (*unfinished)[state] += delta;
  }

  // How many of its jobs in the job table are in each state.
  CountByState jobs{};
  // The queue's entries in ReadyQueues::unfinished and JobCounters::finished,
  // for the metrics. Several queues may share one entry.
  CountByState* unfinished = nullptr;
  std::pair<const std::string, CountByState>* finished = nullptr;

  // Only ReadyQueues changes the remaining fields.
  bool paused = false;
  int32_t limit = 0;
  // How many of its jobs workers hold.
  int32_t held = 0;
  int64_t class_count = 0;
  // Its classes that have ready jobs and are not blocked, by their first job.
  absl::btree_map<Rank, ClassQueue*> runnable;
  // The queue's place in line, lowest first. A blocked queue keeps its place.
  uint64_t turn = 0;
};

// The jobs of one job class. If the first ready job cannot run, the others wait
// too. So the class is blocked as a whole, and placement passes over a blocked
// backlog of any length at no cost.
struct ClassQueue {
  const JobClass* job_class = nullptr;
  // It rises with each class that is added.
  uint64_t serial = 0;
  // The result of KindOf.
  std::string kind;
  Policy policy;
  Queue* queue = nullptr;
  absl::btree_set<JobId> ready;
  // How many of the class's jobs are in the job table, ready or not.
  int64_t job_count = 0;
  // Null unless the class is blocked, which it is only while it has ready jobs.
  BlockedSet* blocked_in = nullptr;
};

// The classes that are blocked by one refusal. After Unblock they leave the set
// one at a time, as their turns come. If one is refused again, the rest stay
// where they are, so a retry is cheap however many classes wait.
struct BlockedSet {
  // A queue's turn, and a rank in that queue.
  using Position = std::pair<uint64_t, Queue::Rank>;

  const Refusal* refusal = nullptr;
  absl::btree_map<std::pair<Queue*, Queue::Rank>, ClassQueue*> class_queues;
  // The queues of those classes by turn, and the reverse map. A turn here may
  // be out of date, in which case it is lower than the real one.
  absl::btree_map<uint64_t, Queue*> queues;
  absl::btree_map<Queue*, uint64_t> turns;
  // This has a value while the set is unblocked. No class of the set comes
  // before this position.
  std::optional<Position> unblocked_from;
};

class ReadyQueues {
 public:
  ReadyQueues(const Catalog& catalog, JobCounters& counters)
      : catalog_(catalog), counters_(counters) {}

  // Call this after the catalog has changed.
  void Reconfigure();

  // The caller must add a job to a new ClassQueue at once, and Remove the
  // ClassQueue when its last job has left the job table.
  ClassQueue& FindOrAdd(const JobClass& job_class);
  void Remove(ClassQueue& class_queue);

  // `due` is when the job became ready, and must be the same in both calls.
  void AddReady(ClassQueue& class_queue, JobId job, WallTime due);
  void RemoveReady(ClassQueue& class_queue, JobId job, WallTime due);
  // The longest wait of a ready job, in one queue or in all. The answer may be
  // up to 100 ms too long.
  Duration OldestWait(WallTime now, const Queue* queue = nullptr) const;

  // A queue can be paused before it has any jobs.
  void SetPaused(const std::string& name, bool paused);
  void CountHeld(Queue& queue, int32_t delta);

  // Returns the class whose first job is next, or null. It passes over blocked
  // classes, and over queues that are paused or at their limit.
  ClassQueue* Next();
  // Sends the class's queue to the back of the line.
  void EndTurn(const ClassQueue& class_queue);

  // Blocks the class until Unblock is called or its first job changes.
  void Block(ClassQueue& class_queue, const Refusal& refusal);
  // Unblocks the classes whose refusal has this reason and subject.
  void Unblock(v1::Job::WaitingFor reason, const std::string& subject = "");

  // The first `limit` resources that job classes name and that sort after
  // `after`.
  std::set<std::string> ResourcesAfter(const std::string& after,
                                       size_t limit) const;
  // How many ready jobs name the resource, or nothing if no class names it.
  std::optional<int64_t> CountReady(const std::string& resource) const;
  // How many ready jobs are of this kind, or are known to name this suspect.
  int64_t CountReadyForAutomatic(const std::string& resource) const;
  // The first `limit` classes of the queue.
  std::vector<const ClassQueue*> ClassesOf(const std::string& queue,
                                           size_t limit) const;
  // Roughly the memory that the classes take, apart from their jobs.
  size_t bytes() const { return bytes_; }

  bool HasClass(const JobClass& job_class) const {
    return class_queues_.contains(job_class);
  }
  const std::map<std::string, Queue>& queues() const { return queues_; }
  // Counts the jobs in the job table, under the names of JobCounters::finished.
  const std::map<std::string, CountByState>& unfinished() const {
    return unfinished_;
  }
  const std::set<std::string>& paused() const { return paused_; }

 private:
  using ClassIndex =
      absl::btree_set<std::pair<std::string_view, const ClassQueue*>>;

  static std::optional<int64_t> CountReadyIn(const ClassIndex& index,
                                             const std::string& resource);
  // Puts the queue in `turns_` if it may start a job, and takes it out if not.
  void UpdateTurns(Queue& queue);
  void CountDue(const Queue& queue, WallTime due, int64_t delta);
  void AddRunnable(ClassQueue& class_queue);
  void RemoveRunnable(ClassQueue& class_queue);
  // Makes a blocked class runnable. Returns the set that it left, or null if
  // that became empty and was destroyed.
  BlockedSet* LeaveBlockedSet(ClassQueue& class_queue);
  void MarkUnblocked(BlockedSet& set);
  void MarkBlocked(BlockedSet& set);

  const Catalog& catalog_;
  JobCounters& counters_;
  std::map<JobClass, ClassQueue> class_queues_;
  std::map<std::string, Queue> queues_;
  std::map<std::string, CountByState> unfinished_;
  // How many ready jobs fell due in each tenth of a second, for each queue. The
  // entries under null count all queues together.
  absl::btree_map<std::pair<const Queue*, WallTime>, int64_t> by_due_;
  std::set<std::string> paused_;
  // The queues that have a runnable class and may start a job, by turn.
  absl::btree_map<uint64_t, Queue*> turns_;
  std::map<Refusal, BlockedSet> blocked_sets_;
  absl::btree_set<std::pair<BlockedSet::Position, BlockedSet*>> unblocked_sets_;
  // The classes by the resources that they name, and by the automatic resources
  // that they would hold.
  ClassIndex by_resource_;
  ClassIndex by_automatic_;
  uint64_t last_turn_ = 0;
  uint64_t last_serial_ = 0;
  size_t bytes_ = 0;
};

}  // namespace drover
