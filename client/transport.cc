#include "client/transport.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "client/base/mutex.h"
#include "client/base/status_macros.h"
#include "drover/v1/work_manager.grpc.pb.h"

namespace drover::client {
namespace {

using Stub = v1::WorkManager::Stub;

template <typename Request, typename Response>
using UnaryMethod = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&,
                                           Response*);

// Call finds its method here by type, which works because no two RPCs share a
// request. A new unary RPC needs an entry here and a DROVER_UNARY line below.
constexpr std::tuple kUnaryMethods{
    &Stub::Schedule,         &Stub::WaitForAll,     &Stub::WaitForAny,
    &Stub::GetJob,           &Stub::BatchGetJobs,   &Stub::ListJobs,
    &Stub::ExplainJob,       &Stub::Cancel,         &Stub::Reschedule,
    &Stub::ListWorkers,      &Stub::ListQueues,     &Stub::PauseQueue,
    &Stub::ResumeQueue,      &Stub::ListFeeds,      &Stub::ListResources,
    &Stub::DrainWorker,      &Stub::ResizeWorker,   &Stub::ReleaseResource,
    &Stub::UpdateAttachment, &Stub::GetServerStatus};

// Whether a status other than UNAVAILABLE also means a broken connection. A
// server that shuts down cancels its calls, and a proxy resets its streams.
bool IsBrokenConnection(const grpc::Status& status) {
  switch (status.error_code()) {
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

// The context of one RPC. It adds the token, and cancels the RPC on `stop`.
class RpcContext {
 public:
  RpcContext(const std::string& authorization, const std::stop_token& stop)
      : stop_(stop), canceller_(stop, [this] { context_.TryCancel(); }) {
    if (!authorization.empty()) {
      context_.AddMetadata("authorization", authorization);
    }
  }

  grpc::ClientContext* get() { return &context_; }

  absl::Status Translate(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    if (stop_.stop_requested()) return absl::CancelledError("stop requested");
    return {IsBrokenConnection(status)
                ? absl::StatusCode::kUnavailable
                : static_cast<absl::StatusCode>(status.error_code()),
            status.error_message()};
  }

  template <typename Response>
  absl::Status ReadAll(std::unique_ptr<grpc::ClientReader<Response>> reader,
                       const Receiver<Response>& receiver) {
    Response response;
    bool wanted = true;
    while (reader->Read(&response)) {
      if (wanted && !receiver(response)) {
        wanted = false;
        context_.TryCancel();
      }
    }
    const grpc::Status status = reader->Finish();
    return wanted ? Translate(status) : absl::OkStatus();
  }

 private:
  grpc::ClientContext context_;
  std::stop_token stop_;
  std::stop_callback<std::function<void()>> canceller_;
};

}  // namespace

class Transport::Impl {
 public:
  explicit Impl(Connection connection) : connection_(std::move(connection)) {}

  const Connection& connection() const { return connection_; }

  // Makes one RPC, on the gRPC channel that the connection chooses.
  absl::Status CallOnce(
      const std::stop_token& stop, Limit limit,
      absl::FunctionRef<absl::Status(Stub&, RpcContext&)> rpc) {
    RpcContext context(connection_.authorization(), stop);
    if (limit)
      context.get()->set_deadline(std::chrono::system_clock::now() + *limit);
    const auto deadline = limit ? std::chrono::steady_clock::now() + *limit
                                : Connection::TimePoint::max();
    DROVER_ASSIGN_OR_RETURN(const auto choice,
                            connection_.Choose(stop, deadline));
    absl::Status status = rpc(*StubFor(choice.channel), context);
    if (absl::IsUnavailable(status)) connection_.Abandon(choice.channel);
    return status;
  }

 private:
  // Returns a stub, and reuses the last one if the channel is the same.
  std::shared_ptr<Stub> StubFor(const std::shared_ptr<grpc::Channel>& chosen) {
    const MutexLock lock(mutex_);
    if (chosen.get() != stub_channel_) stub_ = v1::WorkManager::NewStub(chosen);
    stub_channel_ = chosen.get();
    return stub_;
  }

  const Connection connection_;
  Mutex mutex_;
  std::shared_ptr<Stub> stub_ DROVER_GUARDED_BY(mutex_);
  const grpc::Channel* stub_channel_ DROVER_GUARDED_BY(mutex_) = nullptr;
};

Transport::Transport(const Connection& connection)
    : impl_(std::make_unique<Impl>(connection)) {}

Transport::~Transport() = default;

bool Transport::TryConnect() const {
  const auto choice = impl_->connection().Choose({});
  return choice.ok() && choice->connected;
}

bool Transport::AwaitConnection(std::chrono::milliseconds limit) const {
  return impl_->connection().AwaitConnected(std::chrono::steady_clock::now() +
                                            limit);
}

size_t Transport::address_count() const {
  return impl_->connection().address_count();
}

template <typename Request, typename Response>
absl::Status Transport::Call(const Request& request, Response& response,
                             const std::stop_token& stop, Limit limit) const {
  const auto method = std::get<UnaryMethod<Request, Response>>(kUnaryMethods);
  return impl_->CallOnce(stop, limit, [&](Stub& stub, RpcContext& context) {
    return context.Translate((stub.*method)(context.get(), request, &response));
  });
}

#define DROVER_UNARY(Request, Response)                                    \
  template absl::Status Transport::Call(const v1::Request&, v1::Response&, \
                                        const std::stop_token&, Limit) const
DROVER_UNARY(ScheduleRequest, ScheduleResponse);
DROVER_UNARY(WaitForAllRequest, WaitForAllResponse);
DROVER_UNARY(WaitForAnyRequest, WaitForAnyResponse);
DROVER_UNARY(GetJobRequest, Job);
DROVER_UNARY(BatchGetJobsRequest, BatchGetJobsResponse);
DROVER_UNARY(ListJobsRequest, ListJobsResponse);
DROVER_UNARY(ExplainJobRequest, ExplainJobResponse);
DROVER_UNARY(CancelRequest, CancelResponse);
DROVER_UNARY(RescheduleRequest, RescheduleResponse);
DROVER_UNARY(ListWorkersRequest, ListWorkersResponse);
DROVER_UNARY(DrainWorkerRequest, Worker);
DROVER_UNARY(ResizeWorkerRequest, Worker);
DROVER_UNARY(ListQueuesRequest, ListQueuesResponse);
DROVER_UNARY(PauseQueueRequest, Queue);
DROVER_UNARY(ResumeQueueRequest, Queue);
DROVER_UNARY(GetServerStatusRequest, ServerStatus);
DROVER_UNARY(ListFeedsRequest, ListFeedsResponse);
DROVER_UNARY(ListResourcesRequest, ListResourcesResponse);
DROVER_UNARY(ReleaseResourceRequest, Resource);
DROVER_UNARY(UpdateAttachmentRequest, UpdateAttachmentResponse);
#undef DROVER_UNARY

absl::Status Transport::Stream(const v1::WatchRequest& request,
                               const Receiver<v1::WatchResponse>& receiver,
                               const std::stop_token& stop) const {
  return impl_->CallOnce(stop, {}, [&](Stub& stub, RpcContext& context) {
    return context.ReadAll(stub.Watch(context.get(), request), receiver);
  });
}

absl::Status Transport::Stream(const v1::ReadOutputRequest& request,
                               const Receiver<v1::ReadOutputResponse>& receiver,
                               const std::stop_token& stop) const {
  return impl_->CallOnce(stop, {}, [&](Stub& stub, RpcContext& context) {
    return context.ReadAll(stub.ReadOutput(context.get(), request), receiver);
  });
}

absl::Status Transport::Stream(const v1::AttachRequest& request,
                               const Receiver<v1::AttachResponse>& receiver,
                               const std::stop_token& stop) const {
  return impl_->CallOnce(stop, {}, [&](Stub& stub, RpcContext& context) {
    return context.ReadAll(stub.Attach(context.get(), request), receiver);
  });
}

absl::Status Transport::Stream(const v1::BackupRequest& request,
                               const Receiver<v1::BackupResponse>& receiver,
                               const std::stop_token& stop) const {
  return impl_->CallOnce(stop, {}, [&](Stub& stub, RpcContext& context) {
    return context.ReadAll(stub.Backup(context.get(), request), receiver);
  });
}

}  // namespace drover::client
