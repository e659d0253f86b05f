// The part of Resources that is only about automatic resources: who holds them,
// what they admit, and which suspects the workers are told of.

#include <algorithm>
#include <iterator>
#include <utility>

#include "client/base/limits.h"
#include "server/model/job_kind.h"
#include "server/model/spec.h"
#include "server/scheduler/resources.h"

namespace drover {
namespace {

// A quarantine is probed until this many attempts for each of a worker's slots
// are stuck there. Up to two for each slot may get stuck before the first
// probe: those that cause the quarantine, and those that take their slots.
constexpr int kStuckPerSlot = 3;
// A smaller pool counts as this size, so that it too gets several probes.
constexpr int kLeastSlotsForProbes = 2;
// After that, one more probe is let through this long after the last.
constexpr Duration kLateProbeAfter = std::chrono::hours(1);
// A quarter of limbo is reserved for the jobs of which none is stuck yet.
constexpr int kLimboReserveDivisor = 4;

bool IsDownToReserve(const KnownWorker& worker) {
  return worker.max_limbo - worker.hung <=
         std::max(worker.slots, worker.max_limbo / kLimboReserveDivisor);
}

// The server's own jobs, and those that name resources, are never held back
// for a suspect.
bool MayHoldSuspects(const JobClass& job_class) {
  return job_class.resources.empty() && job_class.queue != kInternalQueue;
}

bool MayHoldSuspect(const JobClass& job_class, const std::string& suspect) {
  return !suspect.empty() && !IsKind(suspect) && MayHoldSuspects(job_class);
}

}  // namespace

void Resources::State::CountUse(const Holder& holder, int32_t more_running,
                                int32_t more_hung) {
  running += more_running;
  hung += more_hung;
  const JobClass& job_class = holder.job_class();
  if (!job_class.resources.empty()) return;
  automatic = true;
  Use& use = uses[holder.worker.id()];
  use.running += more_running;
  use.hung += more_hung;
  if (more_hung != 0 && IsKind(name) && !job_class.suspects.empty()) {
    const std::string& suspect = job_class.suspects.front();
    use.hung_by_suspect[suspect] += more_hung;
    if (use.hung_by_suspect[suspect] == 0) use.hung_by_suspect.erase(suspect);
  }
  if (use.running == 0) uses.erase(holder.worker.id());
}

Resources::Load Resources::State::LoadOn(const KnownWorker& worker) const {
  Load load;
  if (const auto count = counts.find(worker.name()); count != counts.end()) {
    load.hangs = count->second.hangs;
    load.killed = count->second.killed;
  }
  const auto use = uses.find(worker.id());
  if (use == uses.end()) return load;
  // One dead mount must not hold back the healthy jobs of the same kind, so the
  // attempts that hang on the worst suspect are not counted. Those on other
  // suspects are, or a kind could fill limbo through many.
  int32_t left_out = 0;
  for (const auto& [suspect, stuck] : use->second.hung_by_suspect)
    left_out = std::max(left_out, stuck);
  load.hung = use->second.hung - left_out;
  load.moving = use->second.running - use->second.hung;
  return load;
}

bool Resources::State::IsBelowPlainPool(const KnownWorker& worker) const {
  const Load load = LoadOn(worker);
  // Each resource has a plain pool to itself until limbo is down to its
  // reserve. Those with stuck attempts then share one, or many of them would
  // fill limbo.
  const int32_t stuck =
      load.hung > 0 && IsDownToReserve(worker) ? worker.hung : load.hung;
  // A worker that does not say its size cannot be limited by it.
  return worker.slots == 0 || load.moving + stuck + load.killed < worker.slots;
}

bool Resources::State::HasItsShareOfLimbo(const KnownWorker& worker) const {
  const int32_t stuck = LoadOn(worker).hung;
  if (stuck == 0) return false;
  if (IsDownToReserve(worker)) return true;
  // A kind takes about half of the room that the others have left, even if a
  // job gets stuck in every slot. A suspect may take more, because attempts
  // that never return must not keep its jobs waiting once it works again.
  return IsKind(name) && stuck + worker.slots > worker.max_limbo - worker.hung;
}

bool Resources::State::HasItsFillOfStuck(const KnownWorker& worker) const {
  const Load load = LoadOn(worker);
  // Attempts that got stuck before the latest success do not count.
  return load.moving + std::min(load.hung, load.hangs) >=
         kStuckPerSlot * std::max(worker.slots, kLeastSlotsForProbes);
}

bool Resources::State::NeedsLateProbes() const {
  // The attempts that hang on a mount move again when it is back.
  return automatic && hung > 0 && !name.starts_with("mount:");
}

WallTime Resources::Quarantine::NextLateProbe() const {
  const WallTime pause_began = next_probe - pause;
  return std::max(next_probe, pause_began + kLateProbeAfter);
}

std::optional<WallTime> Resources::State::NextProbeOn(
    const KnownWorker& worker) const {
  const bool is_late = HasItsFillOfStuck(worker);
  if (HasItsShareOfLimbo(worker) || (is_late && !NeedsLateProbes()))
    return std::nullopt;
  WallTime next;
  for (const std::string& scope : {std::string(kEverywhere), worker.name()}) {
    if (!ScopeHasQuarantine(scope)) continue;
    const Quarantine& quarantine = *counts.at(scope).quarantine;
    next = std::max(
        next, is_late ? quarantine.NextLateProbe() : quarantine.next_probe);
  }
  return next;
}

bool Resources::AdmitsAutomatically(const State& state,
                                    const KnownWorker& worker) const {
  if (state.IsBelowPlainPool(worker)) return true;
  if (!state.AnyQuarantineCovers(worker.name()))
    return !state.HasItsShareOfLimbo(worker);
  const auto admits_probe = [&](const std::string& scope) {
    return !state.ScopeHasQuarantine(scope) ||
           (state.counts.at(scope).quarantine->pause_over &&
            state.CountProbes(scope, /*are_hung=*/false) == 0 &&
            !IsProbedByTask(state, scope));
  };
  const std::optional<WallTime> next = state.NextProbeOn(worker);
  return admits_probe(kEverywhere) && admits_probe(worker.name()) && next &&
         (!state.HasItsFillOfStuck(worker) || *next <= now_);
}

std::optional<WallTime> Resources::NextProbe(const State& state,
                                             const std::string& scope) const {
  if (!state.automatic || IsProbedByTask(state, scope)) {
    if (!state.HasRoomForProbe(scope)) return std::nullopt;
    return state.counts.at(scope).quarantine->next_probe;
  }
  if (state.CountProbes(scope, /*are_hung=*/false) > 0) return std::nullopt;
  std::optional<WallTime> first;
  for (const auto& [id, worker] : workers_.all()) {
    if (!scope.empty() && worker.name() != scope) continue;
    if (const std::optional<WallTime> next = state.NextProbeOn(worker))
      first = std::min(first.value_or(WallTime::max()), *next);
  }
  return first;
}

const Resources::State* Resources::FindWatchedKind(
    const ClassQueue& class_queue) const {
  if (states_.empty() || !class_queue.job_class->resources.empty())
    return nullptr;
  const auto state = states_.find(class_queue.kind);
  return state != states_.end() && state->second.automatic ? &state->second
                                                           : nullptr;
}

bool Resources::RestrictsKind(const ClassQueue& class_queue,
                              const KnownWorker& worker) const {
  const State* state = FindWatchedKind(class_queue);
  return state != nullptr && worker.slots > 0 &&
         (state->AnyQuarantineCovers(worker.name()) ||
          state->HasItsShareOfLimbo(worker));
}

bool Resources::WatchKind(const ClassQueue& class_queue) {
  return class_queue.job_class->resources.empty() &&
         !std::exchange(FindOrAdd(class_queue.kind).automatic, true);
}

void Resources::AddKindHolder(const Holder& holder) {
  if (holder.job_class().resources.empty())
    states_.at(holder.class_queue.kind)
        .CountUse(holder, /*more_running=*/1, /*more_hung=*/0);
}

void Resources::StopWatchingIfWell(State& state) {
  if (!state.automatic || !IsKind(state.name) || state.HasTrouble()) return;
  for (const auto& [worker, use] : std::exchange(state.uses, {}))
    state.running -= use.running;
  state.automatic = false;
}

std::vector<std::string> Resources::SuspectsAfterHang(
    const JobClass& job_class, const std::string& suspect) const {
  if (MayHoldSuspect(job_class, suspect)) return {suspect};
  // The worker could not tell, so the suspects that the job names are blamed.
  std::vector<std::string> suspects;
  std::ranges::copy_if(
      job_class.suspects, std::back_inserter(suspects),
      [this](const std::string& name) { return suspects_.contains(name); });
  return suspects;
}

std::vector<std::string> Resources::SuspectsAfterReturn(
    const JobClass& job_class, const std::string& suspect) {
  std::vector<std::string> suspects = job_class.suspects;
  if (MayHoldSuspect(job_class, suspect) &&
      suspects.size() < kMaxSuspectsPerJob) {
    suspects.push_back(suspect);
    SortDistinct(suspects);
  }
  return suspects;
}

void Resources::ChangeSuspects(const Holder& holder,
                               const std::vector<std::string>& suspects) {
  const std::vector<std::string>& before = holder.job_class().suspects;
  for (const std::string& name : suspects) {
    if (!std::ranges::binary_search(before, name))
      FindOrAdd(name).CountUse(holder, /*more_running=*/1, /*more_hung=*/0);
  }
  for (const std::string& name : before) {
    if (std::ranges::binary_search(suspects, name)) continue;
    State& state = states_.at(name);
    state.CountUse(holder, /*more_running=*/-1, /*more_hung=*/0);
    state.probes.erase(holder.job);
    UpdateIndexes(state);
  }
}

SuspectList Resources::AllowedSuspects(const JobClass& job_class) const {
  // A job that can take on no more suspects is allowed all of them, as
  // returning it would achieve nothing.
  if (job_class.suspects.empty())
    return published_ && !MayHoldSuspects(job_class) ? published_ : nullptr;
  if (job_class.suspects.size() == kMaxSuspectsPerJob) return published_;
  return std::make_shared<const std::vector<std::string>>(job_class.suspects);
}

void Resources::UpdateSuspects(const State& state) {
  if (state.automatic && !IsKind(state.name) && state.HasTrouble()) {
    // If there are too many suspects to send, the quarantined ones are
    // preferred, so any change to a suspect may then change the list.
    suspects_changed_ |= suspects_.insert(state.name).second ||
                         suspects_.size() > kMaxSuspectsSent;
  } else {
    suspects_changed_ |= suspects_.erase(state.name) > 0;
  }
}

void Resources::PublishSuspects() {
  if (!std::exchange(suspects_changed_, false)) return;
  std::vector<std::string> names(suspects_.begin(), suspects_.end());
  if (names.size() > kMaxSuspectsSent) {
    std::ranges::stable_partition(
        names, [this](const std::string& name) { return IsQuarantined(name); });
    names.resize(kMaxSuspectsSent);
  }
  if (names.empty()) {
    published_ = nullptr;
  } else if (!published_ || *published_ != names) {
    published_ =
        std::make_shared<const std::vector<std::string>>(std::move(names));
  }
}

}  // namespace drover
