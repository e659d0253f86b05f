// Fakes for a master's tests, and futures for its calls.
#pragma once

#include <future>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "server/master/master.h"
#include "server/store/memory/memory_store.h"

namespace drover {

// A memory store whose methods a test can override.
class FakeStore : public Store {
 public:
  absl::StatusOr<StoreHead> BeginEpoch() override {
    return real_->BeginEpoch();
  }
  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    return real_->Read();
  }
  absl::Status Write(Rows rows) override {
    return real_->Write(std::move(rows));
  }

 protected:
  const std::unique_ptr<Store> real_ = MakeMemoryStore();
};

// Records why a worker's channel was closed.
struct RecordingInbox final : WorkerInbox {
  void Send(v1::MasterMessage /*message*/) override {}
  void Close(absl::Status why) override { reason = std::move(why); }

  absl::Status reason;
};

// The future result of a call, and the handle that cancels the call.
template <typename Response>
struct FutureAnswer {
  // Returns the callback that delivers the result. Call this once.
  Done<Response> Callback() {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Response>>>();
    future = promise->get_future();
    return [promise](auto result) { promise->set_value(std::move(result)); };
  }
  bool ready() const {
    return future.wait_for(Duration(0)) == std::future_status::ready;
  }
  absl::StatusOr<Response> Get() { return future.get(); }

  std::future<absl::StatusOr<Response>> future;
  std::shared_ptr<PendingCall> pending;
};

// Calls the method with a copy of the request that lasts until the answer.
template <typename Handle, typename Taken, typename Request, typename Response>
FutureAnswer<Response> CallMaster(Master& master,
                                  Handle (Master::*method)(Taken,
                                                           Done<Response>),
                                  const Request& request) {
  auto kept = std::make_shared<Request>(request);
  FutureAnswer<Response> answer;
  const Done<Response> done = [kept, deliver = answer.Callback()](auto result) {
    deliver(std::move(result));
  };
  if constexpr (std::is_void_v<Handle>) {
    (master.*method)(*kept, done);
  } else {
    answer.pending = (master.*method)(*kept, done);
  }
  return answer;
}

template <typename Message>
FutureAnswer<std::optional<Message>> NextOf(Stream<Message>& stream) {
  FutureAnswer<std::optional<Message>> next;
  stream.Next(next.Callback());
  return next;
}

}  // namespace drover
