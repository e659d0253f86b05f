// Counts the attempts that hold each resource, and quarantines a resource on
// which attempts keep getting stuck. resource.proto states the rules.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "drover/v1/resource.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/record.pb.h"
#include "server/scheduler/lent_places.h"
#include "server/scheduler/ready_queues.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// Hangs are counted, and quarantines held, for each "scope": either the name of
// one worker, or "" for all workers together. A quarantine waits for a "pause",
// and then lets one probe through: the probe task, or else a waiting job.
//
// An attempt holds the resources that its job names. If the job names none, it
// holds automatic ones: its suspects, and its kind. A kind is counted only
// while it is "watched", which is while it has stuck attempts or hangs, so that
// healthy jobs cost nothing here. Once an automatic resource has its "fill" of
// stuck attempts on a worker, it gets only a "late probe" there each hour.
class Resources {
 public:
  // An attempt.
  struct Holder {
    const JobClass& job_class() const { return *class_queue.job_class; }

    JobId job;
    const ClassQueue& class_queue;
    const KnownWorker& worker;
  };

  // How an attempt ended. kFailed is for a job that ran and failed by itself,
  // kKilled for on_stuck and for a timeout, and kNeverRan for a job that was
  // returned or could not be started.
  enum class Ending { kSucceeded, kFailed, kKilled, kNeverRan, kOther };

  using Names = absl::InlinedVector<const std::string*, 4>;

  // What has happened that the rest of the scheduler must act on.
  struct Changes {
    std::vector<v1::ResourceEvent> events;
    std::vector<record::Resource> records;
    // The resources that may now admit a job that they refused.
    std::set<std::string> may_admit;
    // Attempts that were probing a quarantine that has ended.
    std::vector<JobId> former_probes;
    // Whether an attempt has got stuck, which may restrict any watched kind.
    bool has_new_hang = false;
  };

  Resources(const Catalog& catalog, const WorkerTable& workers, WallTime now)
      : catalog_(catalog), workers_(workers), now_(now) {}

  // Call this after the catalog has changed.
  void Reconfigure();

  // Restore every record before the first holder.
  void Restore(const record::Resource& record);
  void Restore(const Holder& holder, bool hung, bool probe);

  // Sets the time, ends the pauses that are over, and forgets the automatic
  // resources that have long been idle.
  void BeginStep(WallTime now);
  // When BeginStep next has something to do.
  std::optional<WallTime> NextDeadline() const;
  // The resources whose probe task should run now.
  std::vector<std::string> WantingProbeTask() const;

  // The resources that an attempt of this class holds. The kind comes last.
  Names HeldBy(const ClassQueue& class_queue) const;
  // A named resource that keeps jobs of this class off every worker, or null.
  // The places in `lent`, if that is not null, count as free.
  const std::string* FindBlocker(const JobClass& job_class,
                                 const LentPlaces* lent) const;
  // A resource that keeps jobs of this class off this worker, or null.
  const std::string* FindBlockerOn(const ClassQueue& class_queue,
                                   const KnownWorker& worker) const;
  // Whether the worker may run only a limited number of this class's kind, so
  // that none may wait in its queue.
  bool RestrictsKind(const ClassQueue& class_queue,
                     const KnownWorker& worker) const;
  // Sums this worker's hangs over the class's resources that are quarantined
  // everywhere. Probing where there are fewest shows whether only some machines
  // are affected.
  int HangsOn(const JobClass& job_class, const std::string& worker) const;

  // These follow an attempt. Acquire returns whether the attempt is a probe.
  bool Acquire(const Holder& holder);
  void MarkHung(const Holder& holder);
  void MarkMoving(const Holder& holder);
  void Release(const Holder& holder, bool hung, Ending ending);
  bool IsProbe(const Holder& holder) const;

  // Call this before counting a stuck attempt of the class. If it returns true,
  // the kind was not yet watched, and the caller must pass each of the kind's
  // attempts to AddKindHolder.
  bool WatchKind(const ClassQueue& class_queue);
  void AddKindHolder(const Holder& holder);

  // The suspects that a job should have once its worker has reported it stuck,
  // or returned it. `suspect` is from the report.
  std::vector<std::string> SuspectsAfterHang(const JobClass& job_class,
                                             const std::string& suspect) const;
  static std::vector<std::string> SuspectsAfterReturn(
      const JobClass& job_class, const std::string& suspect);
  // Makes an attempt that is not stuck hold these suspects in place of its
  // class's. The caller must then move the job to the class that has them.
  void ChangeSuspects(const Holder& holder,
                      const std::vector<std::string>& suspects);
  // The suspects that workers should know of, as of the last TakeChanges. The
  // pointer changes only when the names do.
  const SuspectList& suspects() const { return published_; }
  // The suspects that a worker must not return a job of this class for.
  SuspectList AllowedSuspects(const JobClass& job_class) const;

  // Forgets the resource's hangs and ends its quarantines, in every scope.
  void ClearAll(const std::string& name, const std::string& why);
  // Does the same for every resource, in this worker's scope alone.
  void ForgetWorker(const std::string& worker);

  // Returns the changes since the last call.
  Changes TakeChanges();

  // Whether the resource is configured, is held or has hangs counted. A suspect
  // counts as held only by stuck attempts, and a kind counts only while it may
  // hold jobs back.
  bool Knows(const std::string& name) const;
  // At least the first `limit` known resources whose names sort after `after`.
  std::set<std::string> NamesAfter(const std::string& after,
                                   size_t limit) const;
  // Whether the resource is quarantined in any scope.
  bool IsQuarantined(const std::string& name) const {
    return quarantined_.contains(name);
  }
  // Fills in every field but `waiting`.
  v1::Resource Describe(const std::string& name) const;
  int64_t quarantined() const { return std::ssize(quarantined_); }

 private:
  static constexpr char kEverywhere[] = "";

  struct Quarantine {
    WallTime since;
    // The job whose hang began the quarantine.
    JobId job;
    Duration pause{0};
    WallTime next_probe;
    bool pause_over = false;

    // When a probe may start on a worker that has its fill of stuck attempts.
    WallTime NextLateProbe() const;
  };

  // The hangs in one scope since the last success there. It is stored as a
  // record::Resource::Gate, with `hangs` as `strikes`.
  struct HangCount {
    int32_t hangs = 0;
    // How many of a suspect's stuck attempts on one worker were then killed.
    int32_t killed = 0;
    std::optional<Quarantine> quarantine;
  };

  struct Probe {
    std::string worker;
    bool hung = false;
  };

  // The attempts that hold an automatic resource on one worker.
  struct Use {
    int32_t running = 0;
    int32_t hung = 0;
    // For a kind: how many of the stuck ones hang on each suspect.
    std::map<std::string, int32_t> hung_by_suspect;
  };

  // What counts against an automatic resource on one worker: its attempts that
  // are stuck and that are not, and the two numbers of its HangCount there.
  struct Load {
    int32_t hung = 0;
    int32_t moving = 0;
    int32_t hangs = 0;
    int32_t killed = 0;
  };

  // A resource has a State while it is held or has hangs counted against it.
  struct State {
    std::string name;
    // The attempts that hold the resource, and how many of those are stuck.
    int32_t running = 0;
    int32_t hung = 0;
    // The key is the scope.
    std::map<std::string, HangCount> counts;
    std::map<JobId, Probe> probes;
    // The resource's key in `idle_`, or 0.
    uint64_t idle_order = 0;
    // These three are for an automatic resource. The last is its key in
    // `expiring_`.
    bool automatic = false;
    std::map<WorkerId, Use> uses;
    WallTime expires;

    // Adds to the counts of holders. Each number is -1, 0 or 1.
    void CountUse(const Holder& holder, int32_t more_running,
                  int32_t more_hung);
    bool HasTrouble() const { return hung > 0 || !counts.empty(); }
    bool ScopeHasQuarantine(const std::string& scope) const;
    // Whether a quarantine of this worker, or of all, covers the worker.
    bool AnyQuarantineCovers(const std::string& worker) const;
    int CountProbes(const std::string& scope, bool are_hung) const;
    bool HasRoomForProbe(const std::string& scope) const;
    bool WantsProbe(const std::string& scope) const;

    // These are for an automatic resource.
    Load LoadOn(const KnownWorker& worker) const;
    // Whether a plain pool, in which a stuck attempt keeps its slot for ever,
    // would still have a slot for another of its jobs. Such a job is never held
    // back.
    bool IsBelowPlainPool(const KnownWorker& worker) const;
    // Whether its stuck attempts fill as much of the worker's limbo as one
    // resource may, so that its other jobs must wait.
    bool HasItsShareOfLimbo(const KnownWorker& worker) const;
    // Whether so many are stuck on the worker that only late probes may start.
    bool HasItsFillOfStuck(const KnownWorker& worker) const;
    // Whether it has stuck attempts that may stay stuck once it works again.
    bool NeedsLateProbes() const;
    // When the quarantines that cover the worker will let a waiting job be a
    // probe there. It is not set if a stuck attempt must first move or end.
    std::optional<WallTime> NextProbeOn(const KnownWorker& worker) const;
  };

  State& FindOrAdd(const std::string& name);
  // Whether there is a quarantine at `scope` that the probe task can test. If
  // no worker in the scope has the task, an ordinary job must be the probe.
  bool IsProbedByTask(const State& state, const std::string& scope) const;
  // Whether the scope has no quarantine, or would take such a job as its probe.
  bool Admits(const State& state, const std::string& scope,
              const JobClass& job_class) const;
  bool AdmitsAutomatically(const State& state, const KnownWorker& worker) const;
  bool IsWorthListing(const State& state) const;
  // When the next probe of the scope's quarantine could start, if that is
  // known.
  std::optional<WallTime> NextProbe(const State& state,
                                    const std::string& scope) const;
  // Returns null if the class does not hold its kind, or that is not watched.
  const State* FindWatchedKind(const ClassQueue& class_queue) const;
  // Stops watching a kind that has neither stuck attempts nor hangs.
  void StopWatchingIfWell(State& state);
  // Puts the resource in `suspects_` if it belongs there, or takes it out.
  void UpdateSuspects(const State& state);
  void PublishSuspects();
  // Quarantines each scope that has enough hangs, and blames `job`.
  void StartQuarantines(State& state, JobId job);
  // Starts a pause of twice the length, after a probe on `worker` has failed.
  void PauseAgain(State& state, const std::string& worker);
  // Forgets the hangs of one scope, and ends its quarantine.
  void Clear(State& state, const std::string& scope, const std::string& why);
  // Clears the two scopes in which this attempt has shown that the resource
  // works. Other workers with enough hangs get quarantines of their own.
  void ClearAfterSuccess(State& state, const Holder& holder,
                         const char* what_happened);
  void AddEvent(const std::string& name, const std::string& scope,
                bool quarantined, const std::string& why);
  // Puts the resource last in `idle_` and `expiring_` if it belongs there, or
  // takes it out.
  void UpdateIdleOrder(State& state);
  // Brings the sets below up to date after a change to the resource. Call it
  // last, because it may destroy the State.
  void UpdateIndexes(State& state);

  const Catalog& catalog_;
  const WorkerTable& workers_;
  WallTime now_;
  std::map<std::string, State> states_;
  std::set<std::string> quarantined_;
  // The quarantined resources that each step looks at. It includes all that are
  // in a pause, await a late probe or have a probe task. The others cost a step
  // nothing.
  std::set<std::string> polled_;
  // The resources that have hangs counted but are neither held nor configured,
  // oldest use first. Beyond kMaxIdleResourcesWithHangs, the first is
  // forgotten.
  std::map<uint64_t, std::string> idle_;
  uint64_t last_idle_order_ = 0;
  // The automatic resources in `idle_`, by when they will be forgotten.
  std::set<std::pair<WallTime, std::string>> expiring_;
  // The suspects that have stuck attempts or hangs, and those of them that the
  // workers are told of.
  std::set<std::string> suspects_;
  SuspectList published_;
  bool suspects_changed_ = false;
  // The resources whose stored record is out of date.
  std::set<std::string> unsaved_;
  Changes changes_;
};

}  // namespace drover
