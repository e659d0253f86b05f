// Pool validates its options and forwards every call to internal::Core.
#include "drover/pool.h"

#include "server/pool/core.h"

namespace drover::pool {
namespace {

constexpr std::size_t kLargestQueue = std::size_t{1} << 28U;

Options Validated(Options options) {
  if (options.tick <= Duration::zero() ||
      options.tick > std::chrono::hours(1)) {
    throw std::invalid_argument("tick must be positive and at most an hour");
  }
  if (options.max_queued == 0 || options.max_queued > kLargestQueue) {
    throw std::invalid_argument("max_queued must be from 1 to 2^28");
  }
  return options;
}

}  // namespace

Refused::Refused(Admission why)
    : std::runtime_error(why == Admission::kQueueFull
                             ? "the pool's queue is full (max_queued)"
                             : "the pool has been shut down"),
      why_(why) {}

Pool::Pool(Options options)
    : shutdown_grace_(options.shutdown_grace),
      core_(std::make_shared<internal::Core>(Validated(std::move(options)))) {
  core_->Start();
}

Pool::~Pool() { core_->Shutdown(shutdown_grace_); }

Admission Pool::TrySubmit(std::span<const std::shared_ptr<Task>> tasks) {
  return core_->Submit(tasks);
}

Admission Pool::StartNow(const std::shared_ptr<Task>& task,
                         const std::optional<Resumption>& resumption) {
  return core_->StartNow(task, resumption);
}

void Pool::KeepIdle(std::size_t slots) { core_->KeepIdle(slots); }

void Pool::Resize(std::size_t slots) { core_->Resize(slots); }

Snapshot Pool::Inspect() const { return core_->Inspect(); }

TimePoint Pool::last_tick() const { return core_->last_tick(); }

bool Pool::Shutdown(Duration grace) { return core_->Shutdown(grace); }

}  // namespace drover::pool
