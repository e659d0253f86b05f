#include "server/scheduler/resources.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"

namespace drover {
namespace {

constexpr int kHangsToQuarantine = 2;
constexpr int kMaxStuckProbes = 3;
constexpr Duration kLongestPause = std::chrono::minutes(5);
// An automatic resource is forgotten when no attempt has held it for this long.
constexpr Duration kForgetIdleAfter = std::chrono::minutes(15);

}  // namespace

bool Resources::State::ScopeHasQuarantine(const std::string& scope) const {
  const auto count = counts.find(scope);
  return count != counts.end() && count->second.quarantine;
}

bool Resources::State::AnyQuarantineCovers(const std::string& worker) const {
  return ScopeHasQuarantine(kEverywhere) || ScopeHasQuarantine(worker);
}

int Resources::State::CountProbes(const std::string& scope,
                                  bool are_hung) const {
  return static_cast<int>(std::ranges::count_if(probes, [&](const auto& entry) {
    const Probe& probe = entry.second;
    if (probe.hung != are_hung) return false;
    if (!scope.empty()) return probe.worker == scope;
    // Probes that are stuck on a quarantined worker must not keep the other
    // workers from being probed for ever.
    return !probe.hung || !ScopeHasQuarantine(probe.worker);
  }));
}

bool Resources::State::HasRoomForProbe(const std::string& scope) const {
  return CountProbes(scope, /*are_hung=*/false) == 0 &&
         CountProbes(scope, /*are_hung=*/true) < kMaxStuckProbes;
}

bool Resources::State::WantsProbe(const std::string& scope) const {
  return ScopeHasQuarantine(scope) && counts.at(scope).quarantine->pause_over &&
         HasRoomForProbe(scope);
}

Resources::State& Resources::FindOrAdd(const std::string& name) {
  const auto [entry, added] = states_.try_emplace(name);
  if (added) entry->second.name = name;
  return entry->second;
}

void Resources::Reconfigure() {
  for (auto& [name, state] : states_) {
    changes_.may_admit.insert(name);
    if (state.idle_order == 0 || catalog_.resources.contains(name))
      UpdateIdleOrder(state);
  }
  polled_ = quarantined_;
}

void Resources::Restore(const record::Resource& record) {
  // Each Gate is a stored HangCount.
  if (record.gates().empty()) return;
  State& state = FindOrAdd(record.name());
  state.automatic = record.automatic();
  for (const record::Resource::Gate& stored : record.gates()) {
    HangCount& count = state.counts[stored.worker()];
    count.hangs = stored.strikes();
    count.killed = stored.killed();
    if (stored.since_us() == 0) continue;
    count.quarantine = {.since = FromMicros(stored.since_us()),
                        .job = JobId(stored.job_id()),
                        .pause = Duration(stored.pause_us()),
                        .next_probe = FromMicros(stored.next_probe_us())};
    quarantined_.insert(record.name());
    polled_.insert(record.name());
  }
  UpdateIdleOrder(state);
  UpdateSuspects(state);
}

void Resources::Restore(const Holder& holder, bool hung, bool probe) {
  for (const std::string* name : HeldBy(holder.class_queue)) {
    State& state = FindOrAdd(*name);
    state.CountUse(holder, /*more_running=*/1, /*more_hung=*/hung ? 1 : 0);
    UpdateIdleOrder(state);
    UpdateSuspects(state);
    if (probe && state.AnyQuarantineCovers(holder.worker.name()))
      state.probes[holder.job] = {holder.worker.name(), hung};
  }
}

void Resources::BeginStep(WallTime now) {
  now_ = now;
  while (!expiring_.empty() && expiring_.begin()->first <= now) {
    ClearAll(std::string(expiring_.begin()->second),
             "no job has met it for " + FormatDuration(kForgetIdleAfter));
  }
  std::erase_if(polled_, [&](const std::string& name) {
    State& state = states_.at(name);
    const bool has_task = !catalog_.RulesForResource(name).probe_task.empty();
    // The last worker that has the probe task may leave in any step, and a
    // waiting job must then be the probe.
    if (has_task && state.WantsProbe(kEverywhere))
      changes_.may_admit.insert(name);
    bool pausing = false;
    for (auto& [scope, count] : state.counts) {
      if (!count.quarantine) continue;
      if (state.NeedsLateProbes() && count.quarantine->NextLateProbe() > now)
        pausing = true;
      if (count.quarantine->pause_over) continue;
      if (count.quarantine->next_probe > now) {
        pausing = true;
      } else {
        count.quarantine->pause_over = true;
        changes_.may_admit.insert(name);
      }
    }
    // Stop polling a resource that has no probe task and no pause to wait for.
    return !has_task && !pausing;
  });
}

std::optional<WallTime> Resources::NextDeadline() const {
  std::optional<WallTime> next;
  if (!expiring_.empty()) next = expiring_.begin()->first;
  for (const std::string& name : polled_) {
    const State& state = states_.at(name);
    for (const auto& [scope, count] : state.counts) {
      if (!count.quarantine) continue;
      const Quarantine& quarantine = *count.quarantine;
      if (!quarantine.pause_over) {
        next = std::min(next.value_or(WallTime::max()), quarantine.next_probe);
      } else if (state.NeedsLateProbes() && quarantine.NextLateProbe() > now_) {
        next = std::min(next.value_or(WallTime::max()),
                        quarantine.NextLateProbe());
      }
    }
  }
  return next;
}

std::vector<std::string> Resources::WantingProbeTask() const {
  std::vector<std::string> names;
  for (const std::string& name : polled_) {
    const State& state = states_.at(name);
    const auto wants = [&](const auto& count) {
      return state.WantsProbe(count.first) &&
             IsProbedByTask(state, count.first);
    };
    if (std::ranges::any_of(state.counts, wants)) names.push_back(name);
  }
  return names;
}

Resources::Names Resources::HeldBy(const ClassQueue& class_queue) const {
  Names names;
  for (const std::string& name : class_queue.job_class->resources)
    names.push_back(&name);
  for (const std::string& name : class_queue.job_class->suspects)
    names.push_back(&name);
  if (FindWatchedKind(class_queue) != nullptr)
    names.push_back(&class_queue.kind);
  return names;
}

bool Resources::Acquire(const Holder& holder) {
  const bool automatic = holder.job_class().resources.empty();
  bool probe = false;
  for (const std::string* name : HeldBy(holder.class_queue)) {
    State& state = FindOrAdd(*name);
    // An attempt that a quarantine lets through is a probe, unless an automatic
    // resource admits it only because a plain pool would.
    if (state.AnyQuarantineCovers(holder.worker.name()) &&
        !(automatic && state.IsBelowPlainPool(holder.worker))) {
      state.probes[holder.job] = {.worker = holder.worker.name()};
      probe = true;
    }
    state.CountUse(holder, /*more_running=*/1, /*more_hung=*/0);
    UpdateIdleOrder(state);
  }
  return probe;
}

bool Resources::IsProbe(const Holder& holder) const {
  return std::ranges::any_of(
      HeldBy(holder.class_queue), [&](const std::string* name) {
        return states_.at(*name).probes.contains(holder.job);
      });
}

void Resources::MarkHung(const Holder& holder) {
  const std::string& worker = holder.worker.name();
  changes_.has_new_hang = true;
  for (const std::string* name : HeldBy(holder.class_queue)) {
    State& state = states_.at(*name);
    state.CountUse(holder, /*more_running=*/0, /*more_hung=*/1);
    const bool is_kind = name == &holder.class_queue.kind;
    // A hang on a suspect says nothing about the kind's other jobs.
    if (!is_kind || holder.job_class().suspects.empty()) {
      // A hang on a worker that is already quarantined says nothing about the
      // other workers.
      if (!state.ScopeHasQuarantine(worker)) ++state.counts[kEverywhere].hangs;
      ++state.counts[worker].hangs;
      unsaved_.insert(*name);
    }
    if (const auto probe = state.probes.find(holder.job);
        probe != state.probes.end()) {
      probe->second.hung = true;
      PauseAgain(state, worker);
    }
    StartQuarantines(state, holder.job);
    UpdateIndexes(state);
  }
}

void Resources::MarkMoving(const Holder& holder) {
  for (const std::string* name : HeldBy(holder.class_queue)) {
    State& state = states_.at(*name);
    state.CountUse(holder, /*more_running=*/0, /*more_hung=*/-1);
    state.probes.erase(holder.job);
    ClearAfterSuccess(state, holder, " moved again");
    UpdateIndexes(state);
  }
}

void Resources::Release(const Holder& holder, bool hung, Ending ending) {
  const bool automatic = holder.job_class().resources.empty();
  for (const std::string* name : HeldBy(holder.class_queue)) {
    State& state = states_.at(*name);
    state.CountUse(holder, /*more_running=*/-1, /*more_hung=*/hung ? -1 : 0);
    const bool probe = state.probes.erase(holder.job) > 0;
    const auto count = state.counts.find(holder.worker.name());
    const bool is_suspect = automatic && name != &holder.class_queue.kind;
    if (ending == Ending::kSucceeded) {
      ClearAfterSuccess(state, holder, " succeeded");
    } else if (ending == Ending::kFailed && automatic && !hung) {
      // An automatic resource is accused only of hanging, which this disproves.
      ClearAfterSuccess(state, holder, " ended without getting stuck");
    } else if (probe && !hung) {
      // A job that never ran has tested nothing, and the next may be healthy.
      if (ending != Ending::kNeverRan || !automatic)
        PauseAgain(state, holder.worker.name());
    } else if (hung && ending == Ending::kKilled && is_suspect &&
               count != state.counts.end()) {
      // The killed attempt goes on counting against the suspect. Otherwise it
      // would make room for the next job, and all that wait would be killed in
      // turn.
      ++count->second.killed;
      unsaved_.insert(*name);
    }
    UpdateIndexes(state);
  }
}

void Resources::ClearAll(const std::string& name, const std::string& why) {
  if (!states_.contains(name)) return;
  State& state = states_.at(name);
  // The scope is copied, because Clear erases it.
  while (!state.counts.empty())
    Clear(state, std::string(state.counts.begin()->first), why);
  UpdateIndexes(state);
}

void Resources::ForgetWorker(const std::string& worker) {
  for (auto next = states_.begin(); next != states_.end();) {
    State& state = (next++)->second;
    if (!state.counts.contains(worker)) continue;
    Clear(state, worker, "the worker is gone");
    UpdateIndexes(state);
  }
}

void Resources::StartQuarantines(State& state, JobId job) {
  // The scope of all workers sorts first. While it is quarantined, no worker
  // needs a new quarantine of its own.
  for (auto& [scope, count] : state.counts) {
    if (state.ScopeHasQuarantine(kEverywhere)) return;
    if (count.quarantine || count.hangs < kHangsToQuarantine) continue;
    const Duration pause = catalog_.RulesForResource(state.name).probe_after;
    count.quarantine = {
        .since = now_, .job = job, .pause = pause, .next_probe = now_ + pause};
    AddEvent(state.name, scope, /*quarantined=*/true,
             absl::StrCat(count.hangs,
                          " attempts got stuck with no success in between"));
  }
}

void Resources::PauseAgain(State& state, const std::string& worker) {
  const Duration longest = std::max(
      kLongestPause, catalog_.RulesForResource(state.name).probe_after);
  for (auto& [scope, count] : state.counts) {
    if (!count.quarantine || (!scope.empty() && scope != worker)) continue;
    count.quarantine->pause = std::min(2 * count.quarantine->pause, longest);
    count.quarantine->next_probe = now_ + count.quarantine->pause;
    count.quarantine->pause_over = false;
    unsaved_.insert(state.name);
  }
}

void Resources::ClearAfterSuccess(State& state, const Holder& holder,
                                  const char* what_happened) {
  if (state.counts.empty()) return;
  JobId cause;
  if (state.ScopeHasQuarantine(kEverywhere))
    cause = state.counts.at(kEverywhere).quarantine->job;
  const std::string why =
      absl::StrCat("job ", holder.job.value(), what_happened);
  Clear(state, kEverywhere, why);
  Clear(state, holder.worker.name(), why);
  StartQuarantines(state, cause);
}

void Resources::Clear(State& state, const std::string& scope,
                      const std::string& why) {
  if (state.ScopeHasQuarantine(scope))
    AddEvent(state.name, scope, /*quarantined=*/false, why);
  if (state.counts.erase(scope) > 0) unsaved_.insert(state.name);
}

void Resources::AddEvent(const std::string& name, const std::string& scope,
                         bool quarantined, const std::string& why) {
  v1::ResourceEvent& event = changes_.events.emplace_back();
  event.set_name(name);
  event.set_worker(scope);
  event.set_quarantined(quarantined);
  event.set_message(absl::StrCat(
      name, quarantined ? " is quarantined" : " is no longer quarantined",
      scope.empty() ? "" : " on ", scope, ": ", why));
  unsaved_.insert(name);
}

void Resources::UpdateIdleOrder(State& state) {
  if (idle_.erase(std::exchange(state.idle_order, 0)) > 0)
    expiring_.erase({state.expires, state.name});
  if (state.running > 0 || state.counts.empty() ||
      catalog_.resources.contains(state.name))
    return;
  state.idle_order = ++last_idle_order_;
  idle_.emplace(state.idle_order, state.name);
  if (!state.automatic) return;
  state.expires = now_ + kForgetIdleAfter;
  expiring_.emplace(state.expires, state.name);
}

void Resources::UpdateIndexes(State& state) {
  const std::string& name = state.name;
  changes_.may_admit.insert(name);
  StopWatchingIfWell(state);
  UpdateIdleOrder(state);
  UpdateSuspects(state);
  // A probe of a quarantine that has ended becomes an ordinary attempt, so that
  // it does not count towards kMaxStuckProbes in the next quarantine.
  std::erase_if(state.probes, [&](const auto& entry) {
    if (state.AnyQuarantineCovers(entry.second.worker)) return false;
    changes_.former_probes.push_back(entry.first);
    return true;
  });
  if (std::ranges::any_of(state.counts, [](const auto& count) {
        return count.second.quarantine.has_value();
      })) {
    quarantined_.insert(name);
    polled_.insert(name);
    return;
  }
  quarantined_.erase(name);
  polled_.erase(name);
  if (state.running == 0 && state.counts.empty())
    states_.erase(states_.find(name));
}

Resources::Changes Resources::TakeChanges() {
  while (idle_.size() > kMaxIdleResourcesWithHangs) {
    ClearAll(std::string(idle_.begin()->second),
             absl::StrCat("the limit is ", kMaxIdleResourcesWithHangs,
                          " idle resources with hangs counted against them"));
  }
  PublishSuspects();
  for (const std::string& name : std::exchange(unsaved_, {})) {
    record::Resource& record = changes_.records.emplace_back();
    record.set_name(name);
    if (!states_.contains(name)) continue;
    record.set_automatic(states_.at(name).automatic);
    for (const auto& [scope, count] : states_.at(name).counts) {
      record::Resource::Gate& stored = *record.add_gates();
      stored.set_worker(scope);
      stored.set_strikes(count.hangs);
      stored.set_killed(count.killed);
      if (!count.quarantine) continue;
      stored.set_since_us(ToMicros(count.quarantine->since));
      stored.set_job_id(count.quarantine->job.value());
      stored.set_pause_us(count.quarantine->pause.count());
      stored.set_next_probe_us(ToMicros(count.quarantine->next_probe));
    }
  }
  return std::exchange(changes_, {});
}

}  // namespace drover
