// Stops inputs before they reach the scheduler if the store's disk has no room
// for their commit. A failed commit would cost far more: it discards the
// scheduler, and fails every other call in the same transaction.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "client/base/mutex.h"
#include "server/master/core/worker_channels.h"
#include "server/store/store.h"

namespace drover {

// The store names an amount of disk space to keep free, its reserve. As the
// disk fills, new jobs are refused first. Next, workers' results are deferred:
// they are not acknowledged, so the workers keep them. Cancels are refused
// last. The rest of the reserve is left for removing old jobs. Thread-safe.
class DiskSpaceGuard {
 public:
  // Counts disk space as taken until it is destroyed, which is when the
  // admitted inputs have been written or dropped.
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
      if (guard_ != nullptr) guard_->admitted_bytes_ -= bytes_;
    }

   private:
    friend class DiskSpaceGuard;

    DiskSpaceGuard* guard_ = nullptr;
    int64_t bytes_ = 0;
  };

  DiskSpaceGuard(const Store& store, WorkerChannels& channels)
      : store_(store), channels_(channels) {}

  // The scheduler loop calls this with every input, in order. It returns false
  // if it has answered a call with RESOURCE_EXHAUSTED. From a worker's message
  // it may remove the results, and then the message is not acknowledged.
  bool Admit(QueuedInput& queued, Reservation& reservation);

  // Closes the channels whose deferred results would now fit, so that their
  // workers reconnect and send them again. It also logs when the disk fills and
  // when it has room again. One thread calls it about once a second.
  void Recheck();

  // Stops deferring the built-in worker's results, which would be lost when the
  // process exits. From now on each result that fits is written. A job whose
  // output or result does not fit counts as interrupted.
  void PrepareToStop();

  // Returns the error that any new job would get now, or OK if there is room.
  absl::Status CheckRoomForNewJobs() const;

 private:
  // Returns how many bytes can be written while `quarters` quarters of the
  // reserve stay free.
  int64_t AvailableBytes(int quarters) const;
  // Adds `bytes` to the reservation if AvailableBytes(quarters) has room for
  // them.
  bool TryReserve(int64_t bytes, int quarters, Reservation& reservation);
  void Admit(input::FromWorker& from, Reservation& reservation);
  // Admits a message of the built-in worker after PrepareToStop.
  void AdmitWhatFits(v1::WorkerMessage& message, Reservation& reservation);

  const Store& store_;
  WorkerChannels& channels_;
  // The sum of all Reservations, which is unrelated to the store's reserve.
  std::atomic<int64_t> admitted_bytes_ = 0;
  // Whether deferred results still lack room. New jobs are refused meanwhile.
  std::atomic<bool> results_wait_ = false;
  std::atomic<bool> stopping_ = false;
  // The jobs of which AdmitWhatFits has dropped output. Only the scheduler
  // loop's thread uses it.
  absl::flat_hash_set<int64_t> jobs_missing_output_;
  // Only Recheck uses this.
  bool was_full_ = false;

  Mutex mutex_;
  // The channels whose results are deferred, each with the bytes that its first
  // deferred message needs.
  absl::flat_hash_map<ChannelId, int64_t> deferred_ DROVER_GUARDED_BY(mutex_);
};

}  // namespace drover
