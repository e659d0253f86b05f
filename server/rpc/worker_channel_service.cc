#include "server/rpc/worker_channel_service.h"

#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "drover/v1/worker_channel.grpc.pb.h"
#include "server/channel/protocol.h"
#include "server/log/log.h"
#include "server/rpc/reactors.h"

namespace drover {
namespace {

// Bytes and not messages, so that one that cannot be parsed can be told from
// the end of the stream.
using ByteReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// A worker's channel, carried on to the leader.
class RelayedInbox final : public MasterInbox {
 public:
  static std::shared_ptr<MasterInbox> Open(
      const std::shared_ptr<RelayedCall>& call,
      const std::shared_ptr<WorkerInbox>& worker) {
    ForwardToWorker(call, worker);
    return std::make_shared<RelayedInbox>(call);
  }

  explicit RelayedInbox(std::shared_ptr<RelayedCall> call)
      : call_(std::move(call)) {}

  void Send(v1::WorkerMessage message) override {
    call_->Write(message.SerializeAsString(), /*is_last=*/false);
  }

  void Close(absl::Status reason) override {
    // The leader must expel it too, and does so for bytes that are no message.
    absl::IsInvalidArgument(reason) ? call_->Write("\xff", /*is_last=*/true)
                                    : call_->Cancel();
  }

 private:
  static void ForwardToWorker(const std::shared_ptr<RelayedCall>& call,
                              const std::shared_ptr<WorkerInbox>& worker) {
    ParsedStream<v1::MasterMessage>(call).Next(
        [call, worker](absl::StatusOr<std::optional<v1::MasterMessage>> next) {
          if (!next.ok() || !*next) {
            call->Cancel();
            return worker->Close(next.status());
          }
          worker->Send(**std::move(next));
          ForwardToWorker(call, worker);
        });
  }

  const std::shared_ptr<RelayedCall> call_;
};

// One worker's stream. It owns itself until gRPC is done with it, and the
// master may hold it for longer.
class ChannelReactor final : public ByteReactor, public WorkerInbox {
 public:
  static ChannelReactor* Start(const absl::StatusOr<CallRouter::Route>& route,
                               std::string peer) {
    const auto reactor = std::make_shared<ChannelReactor>();
    reactor->self_ = reactor;
    reactor->peer_ = std::move(peer);
    if (route.ok()) {
      reactor->master_ = route->master
                             ? route->master->Connect(reactor)
                             : RelayedInbox::Open(route->relayed, reactor);
      reactor->ReadNext();
      reactor->permit_ = route->permit;
      if (reactor->permit_ != nullptr) {
        reactor->permit_->OnRevoked(
            [weak = std::weak_ptr(reactor), permit = reactor->permit_.get()] {
              if (const auto open = weak.lock()) open->Close(permit->status());
            });
      }
    } else {
      reactor->Close(route.status());
    }
    return reactor.get();
  }

  void Send(v1::MasterMessage message) override {
    std::unique_lock lock(mutex_);
    if (end_) return;
    if (outgoing_.size() >= kMaxUnwritten) {
      lock.unlock();
      return Close(
          absl::InvalidArgumentError("the worker does not read its messages"));
    }
    outgoing_.push_back(std::move(message));
    if (!std::exchange(writing_, true)) WriteNextAndUnlock(std::move(lock));
  }

  void Close(absl::Status reason) override {
    std::unique_lock lock(mutex_);
    if (end_) return;
    if (absl::IsInvalidArgument(reason)) {
      Log(LogLevel::kError, "worker dropped for breaking the protocol",
          {{"worker", name_},
           {"peer", peer_},
           {"why", std::string(reason.message())}});
    }
    end_ = std::move(reason);
    outgoing_.clear();
    if (!std::exchange(writing_, true)) WriteNextAndUnlock(std::move(lock));
  }

 private:
  // More than any credit can cause, even at one assignment a message.
  static constexpr size_t kMaxUnwritten = size_t{4} * kMaxCreditRunning;

  // For whoever has set writing_, which is never cleared after Finish. So the
  // call is still there when the lock is gone.
  void WriteNextAndUnlock(std::unique_lock<std::mutex> lock) {
    if (end_) {
      const absl::Status end = *end_;
      lock.unlock();
      return Finish(ToGrpc(end));
    }
    if (outgoing_.empty()) {
      writing_ = false;
      return;
    }
    const v1::MasterMessage message = std::move(outgoing_.front());
    outgoing_.pop_front();
    unacknowledged_.Acknowledge(message.acknowledged());
    lock.unlock();
    const grpc::Slice bytes(message.SerializeAsString());
    out_ = grpc::ByteBuffer(&bytes, 1);
    StartWrite(&out_);
  }

  void ReadNext() {
    std::unique_lock lock(mutex_);
    if (end_ || reading_ || unacknowledged_.full()) return;
    reading_ = true;
    lock.unlock();
    StartRead(&in_);
  }

  absl::Status ParseIncoming(v1::WorkerMessage& message) {
    size_t bytes = in_.Length();
    if (!grpc::SerializationTraits<v1::WorkerMessage>::Deserialize(&in_,
                                                                   &message)
             .ok()) {
      return absl::InvalidArgumentError(
          "a message is no WorkerMessage, or has a string that is not UTF-8");
    }
    if (bytes > kMaxMessageBytes) {
      ApplyJobLimits(message);
      bytes = message.ByteSizeLong();
    }
    const std::lock_guard lock(mutex_);
    if (name_.empty()) name_ = message.hello().name().substr(0, kMaxNameBytes);
    return unacknowledged_.Add(message, bytes);
  }

  void OnReadDone(bool ok) override {
    v1::WorkerMessage message;
    if (absl::Status parsed = ok ? ParseIncoming(message)
                                 : absl::CancelledError("the worker hung up");
        !parsed.ok()) {
      return Close(std::move(parsed));
    }
    master_->Send(std::move(message));
    {
      const std::lock_guard lock(mutex_);
      reading_ = false;
    }
    ReadNext();
  }

  void OnWriteDone(bool ok) override {
    ok ? ReadNext() : OnCancel();
    WriteNextAndUnlock(std::unique_lock(mutex_));
  }

  void OnCancel() override {
    Close(absl::CancelledError("the worker hung up"));
  }

  void OnDone() override {
    const auto self = std::move(self_);
    permit_.reset();
    const std::lock_guard lock(mutex_);
    if (master_ != nullptr) std::exchange(master_, nullptr)->Close(*end_);
  }

  std::shared_ptr<ChannelReactor> self_;
  std::shared_ptr<MasterInbox> master_;
  std::shared_ptr<CallPermit> permit_;
  std::string peer_;
  grpc::ByteBuffer in_;
  grpc::ByteBuffer out_;

  std::mutex mutex_;
  // All guarded by mutex_.
  std::string name_;
  std::deque<v1::MasterMessage> outgoing_;
  UnacknowledgedMessages unacknowledged_;
  bool reading_ = false;
  bool writing_ = false;
  std::optional<absl::Status> end_;
};

class WorkerChannelService final
    : public v1::WorkerChannel::WithRawCallbackMethod_Connect<
          v1::WorkerChannel::Service> {
 public:
  explicit WorkerChannelService(const CallRouter& call_router)
      : call_router_(call_router) {}

 private:
  using WithRawCallbackMethod_Connect::Connect;
  ByteReactor* Connect(grpc::CallbackServerContext* call) override {
    return ChannelReactor::Start(
        call_router_.RouteCall(*call, "WorkerChannel", "Connect",
                               /*open_ended=*/true),
        CallRouter::PeerOf(*call));
  }

  const CallRouter& call_router_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerChannelService(
    const CallRouter& call_router) {
  return std::make_unique<WorkerChannelService>(call_router);
}

}  // namespace drover
