#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "client/base/descriptor.h"

namespace drover::process {

// A time after which commands may not run, kept in memory that their helpers
// see. So they are killed on time even if this process is frozen, and one store
// renews them all. Thread-safe.
class Lease {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // One that has already run out; else null, and errno.
  static std::unique_ptr<Lease> Create();
  // The lease that another process's descriptor() names; else null, and errno.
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
