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
                                         Slice<Response> turn,
                                         Done<Response> done) {
  class Turns final : public PendingCall,
                      public std::enable_shared_from_this<Turns> {
   public:
    Turns(Executor& on, Slice<Response> each, Done<Response> then)
        : executor_(on), turn_(std::move(each)), done_(std::move(then)) {}

    void Cancel() override { cancelled_ = true; }

    void Queue() {
      const absl::Status posted =
          executor_.Post([self = this->shared_from_this()] { self->Run(); });
      if (!posted.ok()) End(posted);
    }

   private:
    void Run() {
      if (cancelled_) return End(absl::CancelledError());
      absl::StatusOr<std::optional<Response>> answer = turn_();
      if (!answer.ok()) return End(answer.status());
      std::optional<Response>& response = *answer;
      response ? End(*std::move(response)) : Queue();
    }

    void End(absl::StatusOr<Response> answer) {
      std::exchange(done_, nullptr)(std::move(answer));
    }

    Executor& executor_;
    const Slice<Response> turn_;
    Done<Response> done_;
    std::atomic<bool> cancelled_ = false;
  };

  auto turns =
      std::make_shared<Turns>(executor, std::move(turn), std::move(done));
  turns->Queue();
  return turns;
}

}  // namespace drover
