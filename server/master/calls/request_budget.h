// Bounds the memory that a process's unanswered requests take.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "client/base/limits.h"

namespace drover {

// ScheduleCalls reserves for each Schedule that the master handles, and the
// gRPC service reserves for every other large request. The budget belongs to
// the process, because a replica that is not the leader has no master.
// Thread-safe.
class RequestBudget {
 public:
  // A request is small if it has at most this many bytes on the wire.
  static constexpr size_t kSmallRequestBytes = 1024;

  // Returns its bytes to the budget when it is destroyed or overwritten.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept
        : bytes_(std::exchange(other.bytes_, 0)) {}
    Reservation& operator=(Reservation other) noexcept {
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Reservation() {
      if (bytes_ > 0) reserved_ -= bytes_;
    }

   private:
    friend class RequestBudget;
    size_t bytes_ = 0;
  };

  // Fails with UNAVAILABLE if 256 MiB are reserved already. A `privileged`
  // request may use 64 MiB more, so that a flood of others does not shut it
  // out. Reserving 0 bytes always succeeds.
  static absl::StatusOr<Reservation> Reserve(size_t bytes,
                                             bool privileged = false) {
    Reservation reservation;
    reservation.bytes_ = bytes;
    const size_t limit = (privileged ? 256 + 64 : 256) * kMiB;
    if (bytes == 0 || reserved_.fetch_add(bytes) < limit) return reservation;
    return absl::UnavailableError(
        "the server is busy: 256 MiB of requests are waiting for their "
        "answers");
  }

 private:
  static inline std::atomic<size_t> reserved_ = 0;
};

}  // namespace drover
