// The scheduler's choice of which job goes to which worker.

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "server/scheduler/scheduler.h"

namespace drover {
namespace {

// A worker that ends nothing for this long has its queue taken back, if a slot
// is free elsewhere.
constexpr Duration kRecallAfter = std::chrono::milliseconds(20);

// The same for two profiles only if the same workers serve both.
std::string KeyOfNeed(const Profile& profile) {
  std::string key = (profile.needs_managed_streams ? "s" : "-") + profile.task;
  for (const auto& [name, value] : profile.worker_labels)
    absl::StrAppend(&key, "\n", name, "\n", value.size(), " ", value);
  return key;
}

}  // namespace

void Scheduler::Place() {
  // Workers whose next free slot is kept for a job that cannot be sent ahead.
  // Filling their queues with later jobs would starve it.
  absl::flat_hash_set<WorkerId> reserved;
  const auto has_room = [&](const auto& entry) {
    return entry.second.room() != Room::kNone &&
           !reserved.contains(entry.first);
  };
  while (ready_.Next() != nullptr &&
         std::ranges::any_of(fleet_.members(), has_room)) {
    Lane& lane = *ready_.Next();
    if (const std::optional<Obstacle> obstacle = PlaceFirst(lane, reserved)) {
      ready_.Park(lane, *obstacle);
    }
  }
  ready_.Lift({Obstacle::Kind::kWorkersBusy});
}

std::optional<Obstacle> Scheduler::PlaceFirst(
    Lane& lane, absl::flat_hash_set<WorkerId>& reserved) {
  const Profile& profile = *lane.profile;
  if (catalog_->LacksKeyFor(profile))
    return Obstacle{Obstacle::Kind::kMissingKey, "", FormatKeyId(profile.key)};
  if (!suspended_.empty() && suspended_.contains(profile.attachment))
    return Obstacle{Obstacle::Kind::kSuspendedClient, profile.attachment};
  if (const std::string* resource = resources_.Blocker(profile)) {
    return Obstacle{Obstacle::Kind::kResource, *resource,
                    profile.probe ? "probe" : ""};
  }
  const JobId id = *lane.ready.begin();
  Job& job = jobs_.at(id);
  const bool needs_free_slot =
      profile.at_most_once || !profile.resources.empty() || job.doubted;

  bool served = false;
  int least_suspicion = std::numeric_limits<int>::max();
  candidates_.clear();
  for (const auto& [worker, member] : fleet_.members()) {
    if (!member.Serves(profile)) continue;
    served = true;
    if (resources_.BlockerOn(profile, member.identity.name()) != nullptr)
      continue;
    const int suspicion = resources_.Suspicion(profile, member.identity.name());
    if (suspicion > least_suspicion) continue;
    if (suspicion < std::exchange(least_suspicion, suspicion))
      candidates_.clear();
    Room room = member.room();
    if (room == Room::kAhead && (needs_free_slot || reserved.contains(worker)))
      room = Room::kNone;
    candidates_.push_back(
        {worker, room, std::ssize(member.held), member.credit_running});
  }
  if (!served)
    return Obstacle{Obstacle::Kind::kNoWorker, "", KeyOfNeed(profile)};

  const Router::Candidate* chosen =
      candidates_.empty() ? nullptr : router_->Choose(candidates_);
  if (chosen == nullptr) {
    for (const Router::Candidate& candidate : candidates_) {
      if (candidate.room == Room::kNone) reserved.insert(candidate.id);
    }
    std::string need =
        absl::StrCat(needs_free_slot ? "f" : "-", profile.probe ? "p" : "-",
                     KeyOfNeed(profile));
    for (const std::string& name : profile.resources) {
      if (resources_.IsQuarantined(name)) absl::StrAppend(&need, "\t", name);
    }
    return Obstacle{Obstacle::Kind::kWorkersBusy, "", std::move(need)};
  }
  ready_.EndTurn(lane);
  Assign(id, job, fleet_.at(chosen->id));
  return std::nullopt;
}

void Scheduler::Assign(JobId id, Job& job, Member& member) {
  if (member.room() == Room::kFreeSlot) member.last_turnover = now_.steady;
  member.held.insert(id);
  member.held_bytes += job.bytes;
  ready_.CountHeld(*job.lane->queue, 1);
  job.worker = member.id();
  job.hold = Change::SENT;
  ++job.ticket;
  while (member.foreign.contains({id, job.ticket})) ++job.ticket;
  ++job.attempt;
  job.probe =
      resources_.Acquire({id, *job.lane->profile, member.identity.name()});
  Record(id, job, v1::Job::ACCEPTED, /*is_event=*/false);
  const Policy& policy = job.lane->policy;
  step_.letters[member.link].dispatches.push_back({{id, job.ticket},
                                                   job.attempt,
                                                   job.bytes,
                                                   policy.stuck_after,
                                                   policy.stall_after,
                                                   policy.timeout,
                                                   policy.keep_output_bytes,
                                                   job.input_in_doubt});
}

std::optional<SteadyTime> Scheduler::RecallTime(const Member& member) {
  const bool has_queue = std::ssize(member.held) > member.credit_running;
  if (!member.link || !has_queue || member.recalled) return std::nullopt;
  return member.last_turnover + kRecallAfter;
}

bool Scheduler::HasFreeSlot() const {
  return std::ranges::any_of(fleet_.members(), [](const auto& entry) {
    return entry.second.room() == Room::kFreeSlot;
  });
}

void Scheduler::RecallPaused(const Member& member) {
  // A worker that is away is asked when it comes back.
  if (!member.link) return;
  for (const JobId id : member.HeldJobs()) {
    const Job& job = jobs_.at(id);
    if (!job.started() && job.lane->queue->paused)
      step_.letters[member.link].recalls.push_back({id, job.ticket});
  }
}

// It does not ask whether the worker could run what waits, as a free slot soon
// shows that.
void Scheduler::TellOfBacklog() {
  const bool waiting = ready_.Next() != nullptr;
  for (auto& [worker, member] : fleet_.members()) {
    if (!member.link || member.identity.local()) continue;
    const bool backlog = waiting && member.room() != Room::kFreeSlot;
    if (std::exchange(member.told_of_backlog, backlog) != backlog)
      step_.letters[member.link].backlog = backlog;
  }
}

void Scheduler::RecallFromSlowWorkers() {
  if (!HasFreeSlot()) return;
  for (auto& [worker, member] : fleet_.members()) {
    if (RecallTime(member).value_or(SteadyTime::max()) > now_.steady) continue;
    member.recalled = true;
    for (const JobId id : member.HeldJobs()) {
      const Job& job = jobs_.at(id);
      if (!job.started())
        step_.letters[member.link].recalls.push_back({id, job.ticket});
    }
  }
}

}  // namespace drover
