#include "server/rpc/relay.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/client_callback.h>

#include <deque>
#include <optional>
#include <utility>

#include "client/base/status_macros.h"
#include "client/connection/connection.h"

namespace drover {

// It has a hold on gRPC's call until `hold_released_`, and starts operations
// only before that and under its lock. gRPC runs no reaction from within those.
class Relay::Call final
    : public RelayedCall,
      public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
      public std::enable_shared_from_this<Call> {
 public:
  explicit Call(Relay& relay) : relay_(relay) {}

  void Start(const std::string& method, const Origin& origin) {
    context_->set_deadline(origin.deadline);
    context_->AddMetadata(kRelaySecretHeader, relay_.secret_);
    context_->AddMetadata(kRelayedScopeHeader, ScopeName(origin.scope));
    context_->AddMetadata(kRelayedPeerHeader, origin.peer);
    grpc::GenericStub(relay_.channel_)
        .PrepareBidiStreamingCall(context_.get(), method, {}, this);
    AddHold();
    StartCall();
  }

  void Write(std::string message, bool is_last) override {
    const std::lock_guard lock(mutex_);
    unwritten_.emplace_back(std::move(message), is_last);
    if (!writing_) WriteNext();
  }

  void Next(Done<std::optional<std::string>> done) override {
    std::unique_lock lock(mutex_);
    reader_ = std::move(done);
    if (!hold_released_) StartRead(&in_);
    DeliverEndAndUnlock(std::move(lock));
  }

  void Cancel() override {
    const std::lock_guard lock(mutex_);
    if (context_ != nullptr) context_->TryCancel();
    ReleaseHold();
  }

 private:
  void ReleaseHold() {
    if (!std::exchange(hold_released_, true)) RemoveHold();
  }

  void WriteNext() {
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

  void DeliverEndAndUnlock(std::unique_lock<std::mutex> lock) {
    if (!end_ || !reader_) return;
    const auto reader = std::exchange(reader_, nullptr);
    lock.unlock();
    end_->ok() ? reader(std::nullopt) : reader(*end_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    // Otherwise a read fails too, and learns why.
    if (ok) WriteNext();
  }

  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    if (!ok) return ReleaseHold();
    grpc::Slice bytes;
    std::ignore = in_.DumpToSingleSlice(&bytes);
    const auto reader = std::exchange(reader_, nullptr);
    lock.unlock();
    reader(std::string(bytes.begin(), bytes.end()));
  }

  void OnDone(const grpc::Status& status) override {
    const auto self = shared_from_this();
    std::unique_lock lock(mutex_);
    const grpc::StatusCode code = status.error_code();
    const bool broke = code == grpc::CANCELLED || code == grpc::INTERNAL ||
                       code == grpc::UNKNOWN;
    end_ = broke ? absl::UnavailableError("the call to the leader broke: " +
                                          status.error_message())
                 : absl::Status(static_cast<absl::StatusCode>(code),
                                status.error_message());
    // It shares the channel, whose last owner must not be one of gRPC's
    // threads.
    context_.reset();
    DeliverEndAndUnlock(std::move(lock));
    const std::lock_guard relay_lock(relay_.mutex_);
    relay_.calls_.erase(self);
    relay_.call_ended_.notify_all();
  }

  Relay& relay_;
  grpc::ByteBuffer in_;
  grpc::ByteBuffer out_;
  std::mutex mutex_;
  // All guarded by mutex_.
  std::unique_ptr<grpc::ClientContext> context_ =
      std::make_unique<grpc::ClientContext>();
  std::deque<std::pair<std::string, bool>> unwritten_;
  Done<std::optional<std::string>> reader_;
  bool writing_ = false;
  bool hold_released_ = false;
  std::optional<absl::Status> end_;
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
  const std::lock_guard lock(mutex_);
  if (channel_ == nullptr)
    return absl::UnavailableError("the lead has changed");
  auto call = *calls_.insert(std::make_shared<Call>(*this)).first;
  call->Start(method, origin);
  return call;
}

bool Relay::broken() const {
  const std::lock_guard lock(mutex_);
  return channel_ == nullptr || channel_->GetState(/*try_to_connect=*/true) ==
                                    GRPC_CHANNEL_TRANSIENT_FAILURE;
}

void Relay::Close() {
  std::unique_lock lock(mutex_);
  const auto channel = std::exchange(channel_, nullptr);
  const auto calls = calls_;
  lock.unlock();
  for (const auto& call : calls) call->Cancel();
  lock.lock();
  call_ended_.wait(lock, [this] { return calls_.empty(); });
}

}  // namespace drover
