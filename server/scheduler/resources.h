// Counts the attempts that hold each resource, and quarantines a resource on
// which attempts keep getting stuck. resource.proto states the rules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drover/v1/resource.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/record.pb.h"
#include "server/scheduler/worker_table.h"

namespace drover {

// Hangs are counted, and quarantines held, for each "scope": either the name of
// one worker, or "" for all workers together. A quarantine waits for a "pause",
// and then lets one probe through: the probe task, or else a waiting job.
class Resources {
 public:
  // An attempt, which holds every resource that its job class names.
  struct Holder {
    JobId job;
    const JobClass& job_class;
    const std::string& worker;
  };

  // What has happened that the rest of the scheduler must act on.
  struct Changes {
    std::vector<v1::ResourceEvent> events;
    std::vector<record::Resource> records;
    // The resources that may now admit a job that they refused.
    std::set<std::string> may_admit;
    // Attempts that were probing a quarantine that has ended.
    std::vector<JobId> former_probes;
  };

  Resources(const Catalog& catalog, const WorkerTable& workers)
      : catalog_(catalog), workers_(workers) {}

  // Call this after the catalog has changed.
  void Reconfigure();

  // Restore every record before the first holder.
  void Restore(const record::Resource& record);
  void Restore(const Holder& holder, bool hung, bool probe);

  // Sets the time, and ends the pauses that are over.
  void BeginStep(WallTime now);
  // When the next pause ends.
  std::optional<WallTime> NextProbeTime() const;
  // The resources whose probe task should run now.
  std::vector<std::string> WantingProbeTask() const;

  // A resource that keeps jobs of this class off every worker, or null.
  const std::string* FindBlocker(const JobClass& job_class) const;
  // A resource that keeps jobs of this class off this worker, or null.
  const std::string* FindBlockerOn(const JobClass& job_class,
                                   const std::string& worker) const;
  // Sums this worker's hangs over the class's resources that are quarantined
  // everywhere. Probing where there are fewest shows whether only some machines
  // are affected.
  int HangsOn(const JobClass& job_class, const std::string& worker) const;

  // These follow an attempt. Acquire returns whether the attempt is a probe.
  bool Acquire(const Holder& holder);
  void MarkHung(const Holder& holder);
  void MarkMoving(const Holder& holder);
  void Release(const Holder& holder, bool hung, bool succeeded);
  bool IsProbe(const Holder& holder) const;

  // Forgets the resource's hangs and ends its quarantines, in every scope.
  void ClearAll(const std::string& name, const std::string& why);
  // Does the same for every resource, in this worker's scope alone.
  void ForgetWorker(const std::string& worker);

  // Returns the changes since the last call.
  Changes TakeChanges();

  // Whether the resource is configured, is held or has hangs counted.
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
  struct Quarantine {
    WallTime since;
    // The job whose hang began the quarantine.
    JobId job;
    Duration pause{0};
    WallTime next_probe;
    bool pause_over = false;
  };

  // The hangs in one scope since the last success there. It is stored as a
  // record::Resource::Gate, with `hangs` as `strikes`.
  struct HangCount {
    int32_t hangs = 0;
    std::optional<Quarantine> quarantine;
  };

  struct Probe {
    std::string worker;
    bool hung = false;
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

    bool IsQuarantinedAt(const std::string& scope) const;
    // Whether a quarantine of this worker, or of all, covers the worker.
    bool IsQuarantinedFor(const std::string& worker) const;
    int CountProbes(const std::string& scope, bool are_hung) const;
    bool HasRoomForProbe(const std::string& scope) const;
    bool WantsProbe(const std::string& scope) const;
  };

  State& FindOrAdd(const std::string& name);
  // Whether there is a quarantine at `scope` that the probe task can test. If
  // no worker in the scope has the task, an ordinary job must be the probe.
  bool IsProbedByTask(const State& state, const std::string& scope) const;
  // Whether the scope has no quarantine, or would take such a job as its probe.
  bool Admits(const State& state, const std::string& scope,
              const JobClass& job_class) const;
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
  // Puts the resource last in `idle_` if it belongs there, or takes it out.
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
  // in a pause or have a probe task. The others cost a step nothing.
  std::set<std::string> polled_;
  // The resources that have hangs counted but are neither held nor configured,
  // oldest use first. Beyond kMaxSuspectResources, the first is forgotten.
  std::map<uint64_t, std::string> idle_;
  uint64_t last_idle_order_ = 0;
  // The resources whose stored record is out of date.
  std::set<std::string> unsaved_;
  Changes changes_;
};

}  // namespace drover
