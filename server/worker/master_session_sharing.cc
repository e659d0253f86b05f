// The part of MasterSession that accounts for what its attempts take of the
// worker, and tells the master what is left for it.

#include <algorithm>
#include <utility>

#include "server/worker/master_session.h"

namespace drover::worker {

Usage MasterSession::HeldAttempt::usage() const {
  Usage usage{.allotted = attempt->allotment().size()};
  const int64_t asked = SizeOf(attempt->assignment()).millicpus;
  if (in_limbo) {
    // A master counts an attempt as one slot once it has been stuck.
    usage.limbo_millicpus = has_been_stuck ? kMillicpusPerSlot : asked;
    usage.allotted_in_limbo = usage.allotted;
    return usage;
  }
  const int64_t millicpus = stuck ? std::min(asked, kMillicpusPerSlot) : asked;
  const bool has_own_slot = !attempt->assignment().beyond_slots();
  usage.threads = has_own_slot ? 1 : 0;
  if (!attempt->lending()) {
    usage.busy_millicpus = millicpus;
  } else if (has_own_slot) {
    usage.lent_millicpus = millicpus;
  }
  return usage;
}

MasterSession::HeldAttempt& MasterSession::Hold(
    std::shared_ptr<Attempt> attempt) {
  HeldAttempt& held = attempts_[attempt->key()];
  held = {.attempt = std::move(attempt), .arrival = ++arrivals_};
  usage_ += held.usage();
  return held;
}

void MasterSession::Forget(HeldAttempts::iterator found) {
  usage_ -= found->second.usage();
  context_.allotter.Release(found->second.attempt->allotment());
  output_queries_.Forget(found->first);
  attempts_.erase(found);
}

void MasterSession::SetStuck(HeldAttempt& held, bool stuck) {
  usage_ -= held.usage();
  held.stuck = stuck;
  held.has_been_stuck = held.has_been_stuck || stuck;
  usage_ += held.usage();
}

void MasterSession::SetLending(HeldAttempt& held, const v1::Lending& change) {
  usage_ -= held.usage();
  held.attempt->SetLending(change);
  usage_ += held.usage();
}

void MasterSession::EnterLimbo(HeldAttempt& held) {
  usage_ -= held.usage();
  held.in_limbo = true;
  usage_ += held.usage();
  stuck_in_slots_.erase(held.attempt->key());
}

void MasterSession::SetWanted(const v1::Size& wanted) {
  if (wanted_ == Size()) wanted_since_ = context_.batches_received;
  wanted_ = {.millicpus = std::clamp<int64_t>(wanted.millicpus(), 0,
                                              kMaxSlots * kMillicpusPerSlot),
             .memory_bytes =
                 std::clamp<int64_t>(wanted.memory_bytes(), 0, kMaxMemoryBytes),
             .gpus = std::clamp(wanted.gpus(), 0, kMaxGpus)};
}

void MasterSession::KeepSlotsIdle(int count) {
  if (count == idle_slots_) return;
  context_.idle_slots += count - std::exchange(idle_slots_, count);
  context_.pool.KeepIdle(static_cast<size_t>(context_.idle_slots));
}

v1::Credit MasterSession::Credit() const {
  v1::Credit credit;
  credit.set_draining(drain_.begun());
  if (drain_.begun()) return credit;
  credit.set_degraded(!stuck_in_slots_.empty());
  credit.set_running(static_cast<int32_t>(std::min<int64_t>(
      share_ + usage_.limbo_millicpus / kMillicpusPerSlot, kMaxCreditRunning)));
  credit.set_ahead(lookahead_.ahead());
  credit.set_shared(share_ < context_.slots);
  credit.set_slots(context_.slots);
  credit.set_max_limbo(context_.max_limbo);
  const Size capacity = context_.allotter.capacity();
  const Size elsewhere =
      context_.allotter.reserved() - usage_.allotted + kept_for_another_;
  credit.set_memory_bytes_elsewhere(
      std::min(elsewhere.memory_bytes, capacity.memory_bytes));
  credit.set_gpus_elsewhere(
      static_cast<int32_t>(std::min(elsewhere.gpus, capacity.gpus)));
  return credit;
}

SlotDemand MasterSession::DescribeDemand(bool contended) const {
  const bool may_send = connection_.connected() && !drain_.begun();
  SlotDemand described{.demand = demand(),
                       .backlog = backlog_ && may_send,
                       .last_served = last_served_,
                       .usage = usage_,
                       .wanted = may_send ? wanted_ : Size(),
                       .wanted_since = wanted_since_};
  if (has_quick_jobs()) return described;
  // A slow attempt keeps its slots, so those cannot be shared out. If there are
  // too few slots for all, only the attempts that have started have any.
  described.fixed = demand();
  if (!contended) return described;
  Usage started;
  for (const auto& [key, held] : attempts_) {
    if (held.start_reported) started += held.usage();
  }
  described.fixed = started.slots();
  return described;
}

void MasterSession::SetShare(pool::TimePoint now, const SlotDemand& granted) {
  share_ = granted.usable;
  kept_for_another_ = granted.kept_for_another;
  const int for_quick_jobs = std::max(0, share_ - usage_.idle_slots());
  const bool waited_too_long =
      lookahead_.Update(now, for_quick_jobs, demand() - granted.share);
  if (waited_too_long) ReturnUnstarted(granted.share);
  KeepSlotsIdle(usage_.idle_slots());
}

}  // namespace drover::worker
