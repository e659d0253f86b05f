#include "server/rpc/relay.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/client_callback.h>

#include <deque>
#include <optional>
#include <utility>

#include "client/base/caller.h"
#include "client/base/status_macros.h"
#include "client/connection/connection.h"

namespace drover {

// Other threads start this call's reads and writes, so it takes a gRPC "hold",
// which delays OnDone. It starts operations only while it has the hold, and
// under its lock. That cannot deadlock, because gRPC runs no callback from
// within the start of an operation.
class Relay::Call final
    : public RelayedCall,
      public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
      public std::enable_shared_from_this<Call> {
 public:
  explicit Call(Relay& relay) : relay_(relay) {}

  void Start(std::shared_ptr<grpc::Channel> channel, const std::string& method,
             const Origin& origin) {
    MutexLock lock(mutex_);
    context_->set_deadline(origin.deadline);
    context_->AddMetadata(kRelaySecretHeader, relay_.secret_);
    context_->AddMetadata(kRelayedScopeHeader, ScopeName(origin.scope));
    context_->AddMetadata(kRelayedPeerHeader, origin.peer);
    if (!origin.calling_job.empty())
      context_->AddMetadata(kCallerHeader, origin.calling_job);
    grpc::GenericStub(std::move(channel))
        .PrepareBidiStreamingCall(context_.get(), method, {}, this);
    lock.unlock();
    AddHold();
    StartCall();
  }

  void Write(std::string message, bool is_last) override {
    const MutexLock lock(mutex_);
    unwritten_.emplace_back(std::move(message), is_last);
    if (!writing_) WriteNext();
  }

  void Next(Done<std::optional<std::string>> done) override {
    mutex_.lock();
    reader_ = std::move(done);
    if (!hold_released_) StartRead(&in_);
    DeliverEndIfAnyAndUnlock();
  }

  void Cancel() override {
    const MutexLock lock(mutex_);
    if (context_ != nullptr) context_->TryCancel();
    ReleaseHold();
  }

 private:
  void ReleaseHold() DROVER_REQUIRES(mutex_) {
    if (!std::exchange(hold_released_, true)) RemoveHold();
  }

  void WriteNext() DROVER_REQUIRES(mutex_) {
    if (hold_released_) unwritten_.clear();
    writing_ = !unwritten_.empty();
    if (!writing_) return;
    const grpc::Slice bytes(unwritten_.front().first);
    out_ = grpc::ByteBuffer(&bytes, 1);
    grpc::WriteOptions options;
    if (unwritten_.front().second) options.set_last_message();
    unwritten_.pop_front();
    StartWrite(&out_, options);
  }

  void DeliverEndIfAnyAndUnlock() DROVER_RELEASES(mutex_) {
    if (!end_ || !reader_) return mutex_.unlock();
    const auto reader = std::exchange(reader_, nullptr);
    const absl::Status end = *end_;
    mutex_.unlock();
    end.ok() ? reader(std::nullopt) : reader(end);
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    // If a write fails, the next read fails too and reports the reason.
    if (ok) WriteNext();
  }

  void OnReadDone(bool ok) override {
    MutexLock lock(mutex_);
    if (!ok) return ReleaseHold();
    grpc::Slice bytes;
    std::ignore = in_.DumpToSingleSlice(&bytes);
    const auto reader = std::exchange(reader_, nullptr);
    lock.unlock();
    reader(std::string(bytes.begin(), bytes.end()));
  }

  void OnDone(const grpc::Status& status) override {
    const auto self = shared_from_this();
    mutex_.lock();
    const grpc::StatusCode code = status.error_code();
    // These codes come from the transport. UNAVAILABLE makes the client retry.
    const bool broke = code == grpc::CANCELLED || code == grpc::INTERNAL ||
                       code == grpc::UNKNOWN;
    end_ = broke ? absl::UnavailableError("the call to the leader broke: " +
                                          status.error_message())
                 : absl::Status(static_cast<absl::StatusCode>(code),
                                status.error_message());
    // The context shares ownership of the gRPC channel, which must not be
    // destroyed on a gRPC thread. Close holds the channel until this call is
    // erased below.
    context_.reset();
    DeliverEndIfAnyAndUnlock();
    const MutexLock relay_lock(relay_.mutex_);
    relay_.calls_.erase(self);
    relay_.call_ended_.notify_all();
  }

  Relay& relay_;
  grpc::ByteBuffer in_;
  grpc::ByteBuffer out_;
  Mutex mutex_;
  std::unique_ptr<grpc::ClientContext> context_ DROVER_GUARDED_BY(mutex_) =
      std::make_unique<grpc::ClientContext>();
  // The messages still to write, each with whether it is the last.
  std::deque<std::pair<std::string, bool>> unwritten_ DROVER_GUARDED_BY(mutex_);
  // The callback of the pending Next, if there is one.
  Done<std::optional<std::string>> reader_ DROVER_GUARDED_BY(mutex_);
  bool writing_ DROVER_GUARDED_BY(mutex_) = false;
  bool hold_released_ DROVER_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> end_ DROVER_GUARDED_BY(mutex_);
};

absl::StatusOr<std::shared_ptr<Relay>> Relay::Open(
    const std::string& address, std::string secret,
    const Credentials& credentials) {
  DROVER_ASSIGN_OR_RETURN(const auto parsed, client::Address::Parse(address));
  // Replicas reach each other directly, whatever proxy their jobs may need.
  DROVER_ASSIGN_OR_RETURN(
      const auto connection,
      client::Connection::Prepare(std::make_shared<client::Resolver>(
                                      parsed, client::Resolver::Proxy::kNever),
                                  credentials));
  auto choice = connection.Choose(
      {}, std::chrono::steady_clock::now() + std::chrono::seconds(1));
  if (!choice.ok() || !choice->connected) {
    return absl::UnavailableError("the leader at " + address +
                                  " does not answer, or TLS with it fails");
  }
  return std::shared_ptr<Relay>(
      new Relay(std::move(choice->channel), std::move(secret)));
}

absl::StatusOr<std::shared_ptr<RelayedCall>> Relay::Begin(
    const std::string& method, const Origin& origin) {
  const MutexLock lock(mutex_);
  if (channel_ == nullptr)
    return absl::UnavailableError("the lead has changed");
  auto call = *calls_.insert(std::make_shared<Call>(*this)).first;
  call->Start(channel_, method, origin);
  return call;
}

bool Relay::broken() const {
  const MutexLock lock(mutex_);
  return channel_ == nullptr || channel_->GetState(/*try_to_connect=*/true) ==
                                    GRPC_CHANNEL_TRANSIENT_FAILURE;
}

void Relay::Close() {
  MutexLock lock(mutex_);
  const auto channel = std::exchange(channel_, nullptr);
  const auto calls = calls_;
  lock.unlock();
  for (const auto& call : calls) call->Cancel();
  lock.lock();
  while (!calls_.empty()) call_ended_.wait(lock);
}

}  // namespace drover
