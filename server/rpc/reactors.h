// Adapters between gRPC's callback API and the master's PendingCall and Stream.
// A reactor is gRPC's name for the object that handles the events of one call.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "server/master/calls/request_budget.h"
#include "server/master/core/call.h"
#include "server/rpc/access.h"

namespace drover {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

template <typename Message>
void SerializeInto(const Message& message, grpc::ByteBuffer& buffer) {
  buffer.Clear();
  bool owns_buffer = false;
  // This fails only for a message of over 2 GiB.
  std::ignore = grpc::SerializationTraits<Message>::Serialize(message, &buffer,
                                                              &owns_buffer);
}

// Parses the serialized answers of a relayed call into messages.
template <typename Message>
class ParsedStream final : public Stream<Message> {
 public:
  explicit ParsedStream(std::shared_ptr<Stream<std::string>> bytes)
      : bytes_(std::move(bytes)) {}

  void Next(Done<std::optional<Message>> done) override {
    // The answer may destroy this object before Next has returned.
    const auto bytes = bytes_;
    bytes->Next([done = std::move(done)](
                    const absl::StatusOr<std::optional<std::string>>& next) {
      if (!next.ok()) return done(next.status());
      std::optional<Message> message;
      if (*next && !message.emplace().ParseFromString(**next))
        return done(
            absl::UnavailableError("the leader's answer cannot be read"));
      done(std::move(message));
    });
  }
  void Cancel() override { bytes_->Cancel(); }

 private:
  const std::shared_ptr<Stream<std::string>> bytes_;
};

// What a call holds until it ends. Any member may be empty.
struct CallResources {
  // Returns the status for the client. If the call failed after its token was
  // revoked, that is the revocation and not the resulting CANCELLED.
  grpc::Status FinalStatus(const absl::Status& end) const {
    absl::Status status =
        end.ok() || permit == nullptr ? end : permit->status();
    status.Update(end);
    return ToGrpc(status);
  }

  void CancelIfRevoked(const std::shared_ptr<PendingCall>& pending) const {
    if (permit == nullptr) return;
    permit->OnRevoked([weak = std::weak_ptr(pending)] {
      if (const auto call = weak.lock()) call->Cancel();
    });
  }

  // Keeps the master alive during a long-lived call.
  std::shared_ptr<void> master;
  std::shared_ptr<CallPermit> permit;
  RequestBudget::Reservation reservation;
  // Makes a job that waits in this call lend its CPUs. It needs `master`.
  std::shared_ptr<void> lending;
};

// Handles a unary call. It cancels the pending work if the client goes away or
// the client's token is revoked.
class CancellableReactor final : public grpc::ServerUnaryReactor {
 public:
  explicit CancellableReactor(CallResources resources)
      : resources_(std::move(resources)) {}

  // Call this before the reactor is returned to gRPC.
  void SetPendingCall(std::shared_ptr<PendingCall> pending) {
    pending_ = std::move(pending);
    resources_.CancelIfRevoked(pending_);
  }

  void End(const absl::Status& status) {
    Finish(resources_.FinalStatus(status));
  }

 private:
  void OnCancel() override {
    if (pending_ != nullptr) pending_->Cancel();
  }
  void OnDone() override { delete this; }

  const CallResources resources_;
  std::shared_ptr<PendingCall> pending_;
};

// Handles a server-streaming call. It asks the stream for a message only after
// the previous one has been written, so a slow client causes no buffering.
template <typename Message>
class StreamReactor final : public grpc::ServerWriteReactor<Message> {
 public:
  explicit StreamReactor(const absl::Status& refusal) {
    this->Finish(ToGrpc(refusal));
  }
  StreamReactor(std::shared_ptr<Stream<Message>> stream,
                CallResources resources)
      : resources_(std::move(resources)), stream_(std::move(stream)) {
    resources_.CancelIfRevoked(stream_);
    RequestNext();
  }

 private:
  void RequestNext() {
    // The answer may destroy this reactor before Next has returned.
    const auto stream = stream_;
    stream->Next([this](absl::StatusOr<std::optional<Message>> next) {
      if (!next.ok() || !next->has_value())
        return this->Finish(resources_.FinalStatus(next.status()));
      message_ = **std::move(next);
      this->StartWrite(&message_);
    });
  }

  void OnWriteDone(bool ok) override {
    ok ? RequestNext() : this->Finish(grpc::Status::CANCELLED);
  }

  void OnCancel() override {
    if (stream_ != nullptr) stream_->Cancel();
  }

  void OnDone() override {
    OnCancel();
    delete this;
  }

  const CallResources resources_;
  const std::shared_ptr<Stream<Message>> stream_;
  Message message_;
};

}  // namespace drover
