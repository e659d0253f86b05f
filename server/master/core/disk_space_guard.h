// Keeps from the scheduler what the store's disk has no room for.
//
// A commit that fails takes the scheduler with it, and so everything else that
// was in the commit. As the disk fills, new jobs are therefore refused first,
// then workers' results are left with the workers, and last cancels are
// refused. The rest of the reserve is for removing old jobs.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "server/master/core/worker_channels.h"
#include "server/store/store.h"

namespace drover {

// Thread-safe.
class DiskSpaceGuard {
 public:
  // The room for what has been let through, until that is written or dropped.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept { *this = std::move(other); }
    Reservation& operator=(Reservation&& other) noexcept {
      std::swap(guard_, other.guard_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Reservation() {
      if (guard_ != nullptr) guard_->reserved_ -= bytes_;
    }

   private:
    friend class DiskSpaceGuard;

    DiskSpaceGuard* guard_ = nullptr;
    int64_t bytes_ = 0;
  };

  DiskSpaceGuard(const Store& store, WorkerChannels& channels)
      : store_(store), channels_(channels) {}

  // For the engine's loop, with every queued in order. Returns false if it has
  // answered a call with RESOURCE_EXHAUSTED. It may take the results out of a
  // worker's message, which then is not acknowledged.
  bool Admit(QueuedInput& queued, Reservation& reservation);

  // Has the workers whose results would now fit connect again, upon which they
  // send all that is unacknowledged. Logs when the disk fills and when there is
  // room again. For one thread, about once a second.
  void Recheck();

  // The built-in worker's results do not outlive the process. From now on each
  // of them that fits is written, and a job whose output does not is given up.
  void PrepareToStop();

  // Why every new job is refused, if it is.
  absl::Status Refusal() const;

 private:
  // Whether this worker's reports are being passed over.
  bool IsDeferred(ChannelId channel) const;
  // What may be written if that many quarters of the reserve are to stay free.
  int64_t AvailableBytes(int quarters) const;
  bool Reserve(int64_t bytes, int quarters, Reservation& reservation);
  void Admit(input::FromWorker& from, Reservation& reservation);
  void AdmitWhatFits(v1::WorkerMessage& message, Reservation& reservation);

  const Store& store_;
  WorkerChannels& channels_;
  std::atomic<int64_t> reserved_ = 0;
  // They come before new jobs.
  std::atomic<bool> results_wait_ = false;
  std::atomic<bool> stopping_ = false;
  // The loop's own: the jobs of which some output has been dropped.
  absl::flat_hash_set<int64_t> jobs_missing_output_;
  // Recheck's own.
  bool was_full_ = false;

  mutable std::mutex mutex_;
  // The room that each held link's first message needs. Guarded by mutex_.
  absl::flat_hash_map<ChannelId, int64_t> deferred_;
};

}  // namespace drover
