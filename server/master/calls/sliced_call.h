// Runs a long call as a series of short slices, so that other calls on the same
// executor can run in between.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "server/master/core/call.h"
#include "server/master/core/executor.h"

namespace drover {

// Does the next bounded part of a call. Returns the response, or nullopt if
// there is more to do.
template <typename Response>
using Slice = std::function<absl::StatusOr<std::optional<Response>>()>;

// Calls `slice` until it returns a response or an error, each time from the
// back of the executor's queue. Cancelling lets a running slice finish, and
// starts no other.
template <typename Response>
std::shared_ptr<PendingCall> RunInSlices(Executor& executor,
                                         Slice<Response> slice,
                                         Done<Response> done) {
  class SlicedCall final : public PendingCall,
                           public std::enable_shared_from_this<SlicedCall> {
   public:
    SlicedCall(Executor& on, Slice<Response> each, Done<Response> then)
        : executor_(on), slice_(std::move(each)), done_(std::move(then)) {}

    void Cancel() override { cancelled_ = true; }

    void Queue() {
      const absl::Status posted =
          executor_.Post([self = this->shared_from_this()] { self->Run(); });
      if (!posted.ok()) End(posted);
    }

   private:
    void Run() {
      if (cancelled_) return End(absl::CancelledError());
      absl::StatusOr<std::optional<Response>> answer = slice_();
      if (!answer.ok()) return End(answer.status());
      answer->has_value() ? End(**std::move(answer)) : Queue();
    }

    void End(absl::StatusOr<Response> answer) {
      std::exchange(done_, nullptr)(std::move(answer));
    }

    Executor& executor_;
    const Slice<Response> slice_;
    Done<Response> done_;
    std::atomic<bool> cancelled_ = false;
  };

  auto call =
      std::make_shared<SlicedCall>(executor, std::move(slice), std::move(done));
  call->Queue();
  return call;
}

}  // namespace drover
