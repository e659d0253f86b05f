// A call that is done a bounded part at a time, so that others run in between.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "server/master/core/call.h"
#include "server/master/core/executor.h"

namespace drover {

// Does the next part of a call. It gives nothing while there is more to do.
template <typename Response>
using Slice = std::function<absl::StatusOr<std::optional<Response>>()>;

// Runs each turn from the back of the executor's queue. Once the call is
// cancelled, the turn that is under way is its last.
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
      std::optional<Response>& response = *answer;
      response ? End(*std::move(response)) : Queue();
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
