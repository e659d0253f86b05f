#include "client/transport.h"

#include <grpcpp/channel.h>

#include "absl/strings/match.h"
#include "client/base/caller.h"
#include "client/connection/environment.h"

namespace drover::client {
namespace {

// UNAVAILABLE is not the only sign of a broken connection. A server that shuts
// down cancels its calls, and a proxy resets its streams.
bool IsBrokenConnection(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::UNAVAILABLE:
    case grpc::CANCELLED:
      return true;
    case grpc::INTERNAL:
    case grpc::UNKNOWN:
      return absl::StrContains(status.error_message(), "RST_STREAM") ||
             absl::StrContains(status.error_message(), "Stream removed");
    default:
      return false;
  }
}

}  // namespace

Transport::Transport(Connection connection)
    : connection_(std::move(connection)), caller_(GetEnv(kCallerVariable)) {}

bool Transport::TryConnect() const {
  const auto choice = connection_.Choose({});
  return choice.ok() && choice->connected;
}

absl::Status Transport::Run(
    absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext&)> call,
    const std::stop_token& stop, Timeout timeout) const {
  grpc::ClientContext context;
  const std::stop_callback canceller(stop, [&] { context.TryCancel(); });
  if (!connection_.authorization().empty())
    context.AddMetadata("authorization", connection_.authorization());
  if (MayBeCaller(caller_)) context.AddMetadata(kCallerHeader, caller_);
  if (timeout)
    context.set_deadline(std::chrono::system_clock::now() + *timeout);
  const auto deadline = timeout ? std::chrono::steady_clock::now() + *timeout
                                : Connection::TimePoint::max();
  DROVER_ASSIGN_OR_RETURN(const auto choice,
                          connection_.Choose(stop, deadline));

  const grpc::Status status = call(*StubFor(choice.channel), context);
  if (status.ok()) return absl::OkStatus();
  if (stop.stop_requested()) return absl::CancelledError("stop requested");
  if (IsBrokenConnection(status)) {
    connection_.Abandon(choice.channel);
    return absl::UnavailableError(status.error_message());
  }
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

std::shared_ptr<Stub> Transport::StubFor(
    const std::shared_ptr<grpc::Channel>& channel) const {
  const MutexLock lock(mutex_);
  if (channel.get() != stub_channel_) stub_ = v1::WorkManager::NewStub(channel);
  stub_channel_ = channel.get();
  return stub_;
}

}  // namespace drover::client
