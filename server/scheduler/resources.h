// Who holds each resource, and which resources are quarantined. resource.proto
// has the rules.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drover/v1/resource.pb.h"
#include "server/model/catalog.h"
#include "server/model/ids.h"
#include "server/model/job_class.h"
#include "server/model/record.pb.h"

namespace drover {

class Resources {
 public:
  // An attempt, as far as resources care.
  struct Holder {
    JobId job;
    const JobClass& job_class;
    const std::string& worker;
  };

  // What the calls since the last TakeChanges mean for the rest of the
  // scheduler.
  struct Changes {
    std::vector<v1::ResourceEvent> events;
    std::vector<record::Resource> records;
    // These may now admit a job that they refused.
    std::set<std::string> may_admit;
    // The quarantine that each of these attempts tested is over.
    std::vector<JobId> former_probes;
  };

  // The names of the workers that take a task at present.
  using TaskFinder =
      std::function<std::vector<std::string>(const std::string& task)>;

  Resources(std::shared_ptr<const Catalog> catalog, TaskFinder workers_for)
      : catalog_(std::move(catalog)), workers_for_(std::move(workers_for)) {}

  void Reconfigure(std::shared_ptr<const Catalog> catalog);

  // All records come before all holders.
  void Restore(const record::Resource& record);
  void Restore(const Holder& holder, bool hung, bool probe);

  // Ends the pauses that are over, and says when the next one will be.
  void Advance(WallTime now);
  std::optional<WallTime> NextProbeTime() const;
  // The resources whose probe task should be run now, if it is not waiting
  // already.
  std::vector<std::string> WantingProbeTask() const;

  // A resource that keeps such a job off every worker, or null.
  const std::string* FindBlocker(const JobClass& job_class) const;
  // A resource that keeps it off this worker, or null.
  const std::string* FindBlockerOn(const JobClass& job_class,
                                   const std::string& worker) const;
  // When the job would be a probe, how badly its resources have fared on this
  // worker; else 0. Probing where it is lowest finds out whether only some
  // machines are affected.
  int HangsOn(const JobClass& job_class, const std::string& worker) const;

  // Returns whether the attempt is a probe.
  bool Acquire(const Holder& holder);
  bool IsProbe(const Holder& holder) const;
  void MarkHung(const Holder& holder);
  void MarkMoving(const Holder& holder);
  void Release(const Holder& holder, bool hung, bool succeeded);

  // The operator's word that a resource is fine.
  void ClearByOperator(const std::string& name);
  void ForgetWorker(const std::string& worker);

  Changes TakeChanges();

  // Whether it is configured, held or under suspicion.
  bool Knows(const std::string& name) const;
  // At least the first `limit` of those that come after `after`.
  std::set<std::string> NamesAfter(const std::string& after,
                                   size_t limit) const;
  bool IsQuarantined(const std::string& name) const {
    return quarantined_.contains(name);
  }
  // Fills in all but `waiting`.
  v1::Resource Describe(const std::string& name) const;
  int64_t quarantined() const {
    return static_cast<int64_t>(quarantined_.size());
  }

 private:
  struct Quarantine {
    WallTime since;
    JobId job;
    Duration pause{0};
    WallTime next_probe;
    bool pause_over = false;
  };

  struct HangCount {
    int32_t hangs = 0;
    std::optional<Quarantine> quarantine;
  };

  struct Probe {
    std::string worker;
    bool hung = false;
  };

  struct State {
    int32_t running = 0;
    int32_t hung = 0;
    // By worker, with "" for all of them together.
    std::map<std::string, HangCount> counts;
    std::map<JobId, Probe> probes;
    // Its key in `idle_`, or 0.
    uint64_t idle_order = 0;

    const Quarantine* QuarantineAt(const std::string& scope) const;
    bool IsQuarantinedFor(const std::string& worker) const;
    int CountProbes(const std::string& scope, bool are_hung) const;
    bool HasRoomForProbe(const std::string& scope) const;
    bool WantsProbe(const std::string& scope) const;
  };

  // Whether there is a quarantine at `scope` that the probe task can test. If
  // no worker there has the task, jobs must do it.
  bool IsProbedByTask(const std::string& name, const State& state,
                      const std::string& scope) const;
  bool IsProbedByTaskAnywhere(const std::string& name,
                              const State& state) const;
  bool Admits(const std::string& name, const State& state,
              const std::string& scope, const JobClass& job_class) const;
  // Begins the quarantines that the strikes call for.
  void StartQuarantines(const std::string& name, State& state, JobId job);
  void PauseAgain(const std::string& name, State& state,
                  const std::string& worker);
  void Clear(const std::string& name, State& state, const std::string& scope,
             const std::string& why);
  void ClearAfterSuccess(const std::string& name, State& state,
                         const Holder& holder, const char* what_happened);
  void AddEvent(const std::string& name, const std::string& scope,
                bool quarantined, const std::string& why);
  // Puts it last in `idle_` or takes it out, as it now belongs.
  void UpdateIdleOrder(const std::string& name, State& state);
  void ClearAll(const std::string& name, const std::string& why);
  // Call last: it may forget the resource.
  void UpdateIndexes(const std::string& name);

  std::shared_ptr<const Catalog> catalog_;
  TaskFinder workers_for_;
  WallTime now_;
  std::map<std::string, State> states_;
  std::set<std::string> quarantined_;
  // Has each of those that is in a pause or has a probe task. The others cost a
  // step nothing.
  std::set<std::string> polled_;
  // Those under suspicion that are neither held nor configured, stalest first.
  std::map<uint64_t, std::string> idle_;
  uint64_t last_idle_order_ = 0;
  std::set<std::string> unsaved_;
  Changes changes_;
};

}  // namespace drover
