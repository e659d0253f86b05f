// The part of Worker that describes its slots and what its jobs have reserved.

#include <chrono>
#include <utility>

#include "client/base/time.h"
#include "server/worker/worker.h"

namespace drover {
namespace {

void DescribeSlot(const pool::Activity& activity, v1::Slot& slot) {
  slot.set_number(static_cast<int32_t>(activity.slot));
  if (activity.task == nullptr) return slot.set_activity("idle");
  const auto& attempt = static_cast<const worker::Attempt&>(*activity.task);
  slot.set_job_id(attempt.job_id().value());
  slot.set_attempt(attempt.assignment().attempt());
  slot.set_activity(attempt.Describe());
  *slot.mutable_duration() =
      ToProto(std::chrono::round<Duration>(activity.running_for));
  // The pool also calls an attempt stuck if it has only given up its slot.
  slot.set_stuck(activity.stuck && attempt.stuck_state().stuck());
  if (auto progress = attempt.progress()) {
    *slot.mutable_progress() = *std::move(progress);
  }
  slot.set_memory_bytes(attempt.memory().used_bytes());
  if (attempt.assignment().has_size())
    *slot.mutable_size() = ToProto(worker::SizeOf(attempt.assignment()));
}

// An attempt that is in limbo or is lending has given up its CPUs.
Size ReservedBy(const pool::Activity& activity) {
  if (activity.task == nullptr) return {};
  const auto& attempt = static_cast<const worker::Attempt&>(*activity.task);
  Size size = worker::SizeOf(attempt.assignment());
  if (activity.detached || attempt.lending()) size.millicpus = 0;
  return size;
}

}  // namespace

v1::Worker Worker::Status() const {
  const pool::Snapshot snapshot = pool_.Inspect();
  v1::Worker worker;
  worker.set_name(shared_->options.name);
  worker.set_health(draining_           ? v1::Worker::DRAINING
                    : snapshot.degraded ? v1::Worker::DEGRADED
                                        : v1::Worker::HEALTHY);
  worker.set_memory_control(shared_->memory.control());
  worker.set_version(DROVER_VERSION);
  *worker.mutable_start_time() = ToProto(started_.wall);
  Size reserved;
  for (const pool::Activity& thread : snapshot.threads) {
    reserved += ReservedBy(thread);
    if (!thread.detached) {
      DescribeSlot(thread, *worker.add_slots());
    } else if (thread.task != nullptr) {
      DescribeSlot(thread, *worker.add_limbo());
    }
  }
  *worker.mutable_reserved() = ToProto(reserved);
  worker.set_size(static_cast<int32_t>(snapshot.slots));
  worker.set_max_limbo(static_cast<int32_t>(snapshot.max_limbo));
  worker.set_slots_replaced(static_cast<int64_t>(snapshot.replaced));
  const pool::TimePoint tick = pool_.last_tick();
  *worker.mutable_watchdog_tick_time() =
      ToProto(Instant::Now().wall -
              std::chrono::round<Duration>(shared_->Now() - tick));

  const MutexLock lock(mutex_);
  const v1::Offer& offer = registry_->offer();
  *worker.mutable_tasks() = offer.tasks();
  worker.set_runs_commands(offer.runs_commands());
  worker.set_confinement(registry_->rights().Describe());
  *worker.mutable_labels() = offer.labels();
  *worker.mutable_capacity() =
      ToProto(Size{.millicpus = worker.size() * kMillicpusPerSlot,
                   .memory_bytes = offer.memory_bytes(),
                   .gpus = offer.gpus()});
  return worker;
}

}  // namespace drover
