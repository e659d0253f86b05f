// The part of Attempt that lets its command outlive this process, and that goes
// on with a command which has outlived an earlier one.

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/worker/attempt.h"
#include "server/worker/kept_attempt.pb.h"
#include "server/worker/saved_values.h"

namespace drover::worker {

std::string Attempt::NoteForTakeover(size_t slot) const {
  if (!shared().options.launcher->keeps_commands()) return "";
  KeptAttempt note;
  note.set_master(assignment_context_->master);
  note.set_replica_set(assignment_context_->replica_set);
  note.set_instance(assignment_context_->instance);
  note.set_assignment(assignment_.SerializeAsString());
  note.set_slot(slot);
  note.mutable_gpus()->Add(allotment_.gpus.begin(), allotment_.gpus.end());
  return note.SerializeAsString();
}

void Attempt::Save() {
  if (handler_ != nullptr) return;
  const MemoryRecord memory = memory_.record();
  const MutexLock lock(mutex_);
  if (helper_ == nullptr) return;
  const auto save = [&helper = *helper_](Saved which, int64_t value) {
    SavedIn(helper, which).store(value, std::memory_order_relaxed);
  };
  save(Saved::kStops, stops_ & ~kTooLateToStop);
  save(Saved::kRunningFor, stuck_state_.running_for.count());
  save(Saved::kProgressedAt,
       (stuck_state_.running_for - stuck_state_.quiet_for).count());
  save(Saved::kBlockedFor, stuck_state_.blocked_for.count());
  save(Saved::kStuckCause, stuck_state_.cause);
  save(Saved::kStuckAfter, stuck_after_ms_);
  // The record of a command that was taken over is empty until it is resumed.
  if (memory.peak_bytes == 0 && memory.stop == MemoryRecord::Stop::kNone)
    return;
  save(Saved::kPeakMemory, memory.peak_bytes);
  save(Saved::kSampledMemory, memory.seen.sampled_bytes);
  save(Saved::kReachableMemory, memory.seen.reachable_bytes);
  save(Saved::kMappedFiles, memory.seen.mapped_file_bytes);
  save(Saved::kUsedMemory, memory.seen.used_bytes);
  save(Saved::kPageFaults, memory.seen.page_faults);
  save(Saved::kContainerLimit, memory.container_limit_bytes);
  save(Saved::kMemoryStop, static_cast<int64_t>(memory.stop));
}

bool Attempt::kept() const {
  const auto held = helper();
  return held != nullptr && held->state().kept;
}

void Attempt::MarkHandedOver() {
  Save();
  SavedIn(*helper(), Saved::kHandedOver) = 1;
}

Attempt::Attempt(std::shared_ptr<const AssignmentContext> assignment_context,
                 v1::Assignment&& assignment, Allotment allotment,
                 process::KeptCommand kept)
    : Attempt(std::move(assignment_context), std::move(assignment),
              std::move(allotment), /*is_taken_over=*/true) {
  taken_over_ = std::move(kept.helper);
  const auto saved = [this](Saved which) -> int64_t {
    return SavedIn(*taken_over_, which);
  };
  start_ = Start::kStarted;
  if (input_ != nullptr)
    input_->Reopen(*taken_over_, std::move(kept.descriptor));
  SetHelper(taken_over_);
  output_->Update(kept.sizes);
  execution_.SetSuspended(taken_over_->state().suspended);
  if (saved(Saved::kStuckAfter) != 0)
    stuck_after_ms_ = saved(Saved::kStuckAfter);
  // The attempt may have run for a while before its command started.
  const auto running_for = std::max<pool::Duration>(
      std::chrono::steady_clock::now() - taken_over_->state().started_at.load(),
      pool::Duration(saved(Saved::kRunningFor)));
  stuck_state_ = {
      .cause = static_cast<v1::Diagnosis::Cause>(saved(Saved::kStuckCause)),
      .running_for = running_for,
      .quiet_for = running_for - pool::Duration(saved(Saved::kProgressedAt)),
      .blocked_for = pool::Duration(saved(Saved::kBlockedFor))};
  // The drain that stopped the attempt will never say its goodbye, so the
  // attempt is reported as lost.
  const auto stops = static_cast<uint8_t>(saved(Saved::kStops));
  stops_ = (stops & kByDrain) != 0 ? (stops & ~kByDrain) | kByLease : stops;
  if (stops != 0) DeliverStop();
}

pool::Resumption Attempt::ResumptionIn(size_t slot) const {
  const StuckRule::State state = stuck_state();
  return {.slot = slot,
          .detached = state.stuck(),
          .running_for = state.running_for,
          .silent_for = state.cause == v1::Diagnosis::STALLED
                            ? state.running_for
                            : pool::Duration()};
}

process::CommandResult Attempt::ResumeCommand(pool::Context& context) {
  process::Helper& helper = *taken_over_;
  SavedIn(helper, Saved::kHandedOver) = 0;
  memory_.TakeOver(
      assignment_context_->instance,
      {.peak_bytes = SavedIn(helper, Saved::kPeakMemory),
       .stop = static_cast<MemoryRecord::Stop>(
           SavedIn(helper, Saved::kMemoryStop).load()),
       .container_limit_bytes = SavedIn(helper, Saved::kContainerLimit),
       .seen = {.sampled_bytes = SavedIn(helper, Saved::kSampledMemory),
                .reachable_bytes = SavedIn(helper, Saved::kReachableMemory),
                .mapped_file_bytes = SavedIn(helper, Saved::kMappedFiles),
                .used_bytes = SavedIn(helper, Saved::kUsedMemory),
                .page_faults = SavedIn(helper, Saved::kPageFaults)}});

  // Go over the last output that was seen, and then over what has come since,
  // in small pieces. Lines that only repeat themselves are then not progress.
  constexpr int64_t kStepBytes = process::OutputNovelty::kLargePieceBytes - 1;
  constexpr int64_t kMaxSteps = 64;
  for (const size_t index : {0, 1}) {
    const int64_t size =
        output_->written(static_cast<process::StandardStream>(index));
    const int64_t seen =
        std::min<int64_t>(size, SavedIn(helper, Saved::kStdoutSeen, index));
    output_seen_.at(index) = std::max<int64_t>(0, seen - kStepBytes);
    NoteOutput(index, seen);
    const int64_t until = std::min(size, seen + kMaxSteps * kStepBytes);
    while (output_seen_.at(index) < until) {
      if (NoteOutput(index,
                     std::min(until, output_seen_.at(index) + kStepBytes)))
        context.Heartbeat();
    }
  }
  novelty_->Take();

  process::Command command = RebuildCommand();
  command.leftover_limit = shared().options.leftover_limit;
  return process::Launcher::Resume(helper, command, execution_,
                                   CallbacksFor(context));
}

}  // namespace drover::worker
