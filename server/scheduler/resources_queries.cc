// The part of Resources that only reads: what keeps a job from running, and
// what the API says of a resource.

#include <algorithm>

#include "server/model/job_kind.h"
#include "server/scheduler/resources.h"

namespace drover {

bool Resources::IsProbedByTask(const State& state,
                               const std::string& scope) const {
  const std::string& task = catalog_.RulesForResource(state.name).probe_task;
  if (task.empty() || !state.ScopeHasQuarantine(scope)) return false;
  return std::ranges::any_of(
      workers_.NamesOffering(task), [&](const std::string& worker) {
        // A worker with a quarantine of its own cannot probe for all workers.
        return scope.empty() ? !state.ScopeHasQuarantine(worker)
                             : worker == scope;
      });
}

bool Resources::Admits(const State& state, const std::string& scope,
                       const JobClass& job_class) const {
  if (!state.ScopeHasQuarantine(scope)) return true;
  return state.WantsProbe(scope) &&
         (job_class.is_probe_task || !IsProbedByTask(state, scope));
}

const std::string* Resources::FindBlocker(const JobClass& job_class,
                                          const LentPlaces* lent) const {
  for (const std::string& name : job_class.resources) {
    const auto state = states_.find(name);
    if (state == states_.end()) continue;
    // Stuck jobs may fill the limit, and the probe task must still get through.
    const int32_t limit =
        job_class.is_probe_task ? 0 : catalog_.RulesForResource(name).limit;
    const int32_t lenders = lent != nullptr ? lent->InResource(name) : 0;
    if (limit > 0 && state->second.running - lenders >= limit) return &name;
    if (!Admits(state->second, kEverywhere, job_class)) return &name;
  }
  return nullptr;
}

const std::string* Resources::FindBlockerOn(const ClassQueue& class_queue,
                                            const KnownWorker& worker) const {
  if (states_.empty()) return nullptr;
  const JobClass& job_class = *class_queue.job_class;
  if (job_class.resources.empty()) {
    for (const std::string* name : HeldBy(class_queue)) {
      const auto state = states_.find(*name);
      if (state != states_.end() && !AdmitsAutomatically(state->second, worker))
        return name;
    }
  }
  for (const std::string& name : job_class.resources) {
    if (!quarantined_.contains(name)) continue;
    const State& state = states_.at(name);
    const auto probed_by_task = [&](const auto& scope_and_count) {
      return IsProbedByTask(state, scope_and_count.first);
    };
    // While the probe task can test some quarantine, it is kept off the workers
    // that no quarantine covers.
    const bool wrong_worker_for_probe =
        job_class.is_probe_task && !state.AnyQuarantineCovers(worker.name()) &&
        std::ranges::any_of(state.counts, probed_by_task);
    if (wrong_worker_for_probe || !Admits(state, worker.name(), job_class))
      return &name;
  }
  return nullptr;
}

int Resources::HangsOn(const JobClass& job_class,
                       const std::string& worker) const {
  int hangs = 0;
  for (const std::string& name : job_class.resources) {
    if (!quarantined_.contains(name)) continue;
    const State& state = states_.at(name);
    if (state.ScopeHasQuarantine(kEverywhere) && state.counts.contains(worker))
      hangs += state.counts.at(worker).hangs;
  }
  return hangs;
}

bool Resources::Knows(const std::string& name) const {
  return catalog_.resources.contains(name) ||
         (states_.contains(name) && IsWorthListing(states_.at(name)));
}

bool Resources::IsWorthListing(const State& state) const {
  if (!state.automatic) return true;
  if (!IsKind(state.name)) return state.HasTrouble();
  return IsQuarantined(state.name) ||
         std::ranges::any_of(state.uses, [&](const auto& use) {
           const KnownWorker& worker = workers_.at(use.first);
           return worker.slots > 0 && state.HasItsShareOfLimbo(worker);
         });
}

std::set<std::string> Resources::NamesAfter(const std::string& after,
                                            size_t limit) const {
  std::set<std::string> names;
  const auto take = [&](const auto& table) {
    auto entry = table.upper_bound(after);
    for (size_t taken = 0; taken < limit && entry != table.end(); ++entry) {
      if (!Knows(entry->first)) continue;
      names.insert(entry->first);
      ++taken;
    }
  };
  take(states_);
  take(catalog_.resources);
  return names;
}

v1::Resource Resources::Describe(const std::string& name) const {
  v1::Resource resource;
  resource.set_name(name);
  resource.set_limit(catalog_.RulesForResource(name).limit);
  if (!states_.contains(name)) return resource;
  const State& state = states_.at(name);
  resource.set_automatic(state.automatic);
  resource.set_running(state.running);
  resource.set_stuck(state.hung);
  for (const auto& [scope, count] : state.counts) {
    if (!count.quarantine) continue;
    resource.set_quarantined(true);
    v1::Resource::Quarantine& quarantine = *resource.add_quarantines();
    quarantine.set_worker(scope);
    *quarantine.mutable_start_time() = ToProto(count.quarantine->since);
    quarantine.set_job_id(count.quarantine->job.value());
    quarantine.set_stuck_probes(state.CountProbes(scope, /*are_hung=*/true));
    if (const std::optional<WallTime> next = NextProbe(state, scope))
      *quarantine.mutable_next_probe_time() = ToProto(*next);
  }
  return resource;
}

}  // namespace drover
