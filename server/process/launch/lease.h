// Lease is a deadline, shared with the helpers, at which they kill their
// commands unless the worker has renewed it.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "client/base/descriptor.h"

namespace drover::process {

// The deadline is kept in shared memory. Helpers therefore kill commands on
// time even if this process is frozen, and one write renews the lease for every
// command. Thread-safe.
class Lease {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Returns a lease that has already run out. On failure, returns null and sets
  // errno.
  static std::unique_ptr<Lease> Create();
  // Maps the lease whose descriptor() another process has sent. On failure,
  // returns null and sets errno.
  static std::unique_ptr<Lease> Open(Descriptor file);

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  void RenewUntil(TimePoint end) { *end_ = end; }
  TimePoint end() const { return *end_; }
  bool ran_out() const { return std::chrono::steady_clock::now() >= end(); }
  int descriptor() const { return file_.get(); }

 private:
  using SharedTime = std::atomic<TimePoint>;
  static_assert(SharedTime::is_always_lock_free, "A lock would not be shared");

  Lease(Descriptor file, SharedTime* end) : file_(std::move(file)), end_(end) {}

  const Descriptor file_;
  SharedTime* const end_;
};

}  // namespace drover::process
