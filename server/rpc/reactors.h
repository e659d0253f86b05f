// Joining gRPC's callback API to the master's calls.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/master/call.h"

namespace drover {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

// A unary call that ends early if its client goes away.
class CancellableReactor final : public grpc::ServerUnaryReactor {
 public:
  // Call it before the reactor is handed to gRPC.
  void Hold(std::shared_ptr<Pending> pending) { pending_ = std::move(pending); }

 private:
  void OnCancel() override {
    if (pending_ != nullptr) pending_->Cancel();
  }
  void OnDone() override { delete this; }

  std::shared_ptr<Pending> pending_;
};

// Asks the stream for a message only when the last has been written.
template <typename Message>
class StreamReactor final : public grpc::ServerWriteReactor<Message> {
 public:
  explicit StreamReactor(const absl::Status& refusal) {
    this->Finish(ToGrpc(refusal));
  }
  explicit StreamReactor(std::shared_ptr<Stream<Message>> stream)
      : stream_(std::move(stream)) {
    Fetch();
  }

 private:
  void Fetch() {
    // The answer may end this reactor before Next has returned.
    const auto stream = stream_;
    stream->Next([this](absl::StatusOr<std::optional<Message>> next) {
      if (!next.ok() || !next->has_value())
        return this->Finish(ToGrpc(next.status()));
      message_ = **std::move(next);
      this->StartWrite(&message_);
    });
  }

  void OnWriteDone(bool ok) override {
    ok ? Fetch() : this->Finish(grpc::Status::CANCELLED);
  }

  void OnCancel() override {
    if (stream_ != nullptr) stream_->Cancel();
  }

  void OnDone() override {
    OnCancel();
    delete this;
  }

  const std::shared_ptr<Stream<Message>> stream_;
  Message message_;
};

}  // namespace drover
