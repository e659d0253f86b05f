#include "server/rpc/worker_channel_service.h"

#include <deque>
#include <optional>
#include <utility>

#include "client/base/mutex.h"
#include "drover/v1/worker_channel.grpc.pb.h"
#include "server/channel/protocol.h"
#include "server/log/log.h"
#include "server/rpc/reactors.h"

namespace drover {
namespace {

// The stream is read as bytes, because gRPC would report a message that cannot
// be parsed as the end of the stream.
using ByteReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Stands in for the master on a replica that is not the leader: it forwards a
// worker's channel to the leader.
class RelayedInbox final : public MasterInbox {
 public:
  RelayedInbox(std::shared_ptr<RelayedCall> call,
               const std::shared_ptr<WorkerInbox>& worker)
      : call_(std::move(call)) {
    ForwardToWorker(call_, worker);
  }

  void Send(v1::WorkerMessage message) override {
    call_->Write(message.SerializeAsString(), /*is_last=*/false);
  }

  void Close(absl::Status reason) override {
    // If the worker broke the protocol, the leader must treat it that way too.
    // Sending bytes that cannot be parsed makes it do so.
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

// Handles one worker's gRPC stream. The reactor owns itself until gRPC is done
// with it, and the master may hold it for longer.
class ChannelReactor final : public ByteReactor, public WorkerInbox {
 public:
  static ChannelReactor* Start(const absl::StatusOr<CallRouter::Route>& route,
                               std::string peer) {
    const auto reactor = std::make_shared<ChannelReactor>();
    reactor->self_ = reactor;
    reactor->peer_ = std::move(peer);
    if (!route.ok()) {
      reactor->Close(route.status());
      return reactor.get();
    }
    reactor->master_ =
        route->master ? route->master->Connect(reactor)
                      : std::make_shared<RelayedInbox>(route->relayed, reactor);
    reactor->ReadNext();
    reactor->permit_ = route->permit;
    if (CallPermit* permit = route->permit.get()) {
      permit->OnRevoked([weak = std::weak_ptr(reactor), permit] {
        if (const auto open = weak.lock()) open->Close(permit->status());
      });
    }
    return reactor.get();
  }

  void Send(v1::MasterMessage message) override {
    mutex_.lock();
    if (close_reason_) return mutex_.unlock();
    if (outgoing_.size() >= kMaxUnwritten) {
      mutex_.unlock();
      return Close(
          absl::InvalidArgumentError("the worker does not read its messages"));
    }
    outgoing_.push_back(std::move(message));
    StartWritingAndUnlock();
  }

  void Close(absl::Status reason) override {
    mutex_.lock();
    if (close_reason_) return mutex_.unlock();
    if (absl::IsInvalidArgument(reason)) {
      Log(LogLevel::kError, "worker dropped for breaking the protocol",
          {{"worker", worker_name_},
           {"peer", peer_},
           {"why", std::string(reason.message())}});
    }
    close_reason_ = std::move(reason);
    outgoing_.clear();
    StartWritingAndUnlock();
  }

 private:
  // This is more messages than a worker's credit can cause, even with one
  // assignment in each.
  static constexpr size_t kMaxUnwritten = size_t{4} * kMaxCreditRunning;

  void StartWritingAndUnlock() DROVER_RELEASES(mutex_) {
    if (std::exchange(writing_, true)) return mutex_.unlock();
    WriteNextAndUnlock();
  }

  // Writes the next message, or finishes the call if the channel is closed.
  // Only the caller that set `writing_`, or its OnWriteDone, calls this, and
  // nobody else finishes the call, so the call still exists after the lock is
  // released.
  void WriteNextAndUnlock() DROVER_RELEASES(mutex_) {
    if (close_reason_) {
      const absl::Status end = *close_reason_;
      mutex_.unlock();
      return Finish(ToGrpc(end));
    }
    if (outgoing_.empty()) {
      writing_ = false;
      return mutex_.unlock();
    }
    const v1::MasterMessage message = std::move(outgoing_.front());
    outgoing_.pop_front();
    unacknowledged_.Acknowledge(message.acknowledged());
    mutex_.unlock();
    SerializeInto(message, out_);
    StartWrite(&out_);
  }

  // Starts a read, unless too much of what the worker has sent is still
  // unacknowledged. OnWriteDone tries again after each message to the worker.
  void ReadNext() {
    MutexLock lock(mutex_);
    if (close_reason_ || reading_ || unacknowledged_.full()) return;
    reading_ = true;
    lock.unlock();
    StartRead(&in_);
  }

  // Parses the bytes just read, and checks the rules on size, sequence and
  // credit.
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
    const MutexLock lock(mutex_);
    if (worker_name_.empty())
      worker_name_ = message.hello().name().substr(0, kMaxNameBytes);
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
      const MutexLock lock(mutex_);
      reading_ = false;
    }
    ReadNext();
  }

  void OnWriteDone(bool ok) override {
    ok ? ReadNext() : OnCancel();
    mutex_.lock();
    WriteNextAndUnlock();
  }

  void OnCancel() override {
    Close(absl::CancelledError("the worker hung up"));
  }

  void OnDone() override {
    const auto self = std::move(self_);
    permit_.reset();
    const MutexLock lock(mutex_);
    if (master_ != nullptr)
      std::exchange(master_, nullptr)->Close(*close_reason_);
  }

  std::shared_ptr<ChannelReactor> self_;
  std::shared_ptr<MasterInbox> master_;
  std::shared_ptr<CallPermit> permit_;
  std::string peer_;
  grpc::ByteBuffer in_;
  grpc::ByteBuffer out_;

  Mutex mutex_;
  std::string worker_name_ DROVER_GUARDED_BY(mutex_);
  std::deque<v1::MasterMessage> outgoing_ DROVER_GUARDED_BY(mutex_);
  UnacknowledgedMessages unacknowledged_ DROVER_GUARDED_BY(mutex_);
  bool reading_ DROVER_GUARDED_BY(mutex_) = false;
  // A write is under way, or Finish has been called.
  bool writing_ DROVER_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> close_reason_ DROVER_GUARDED_BY(mutex_);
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
                               /*long_lived=*/true),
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
