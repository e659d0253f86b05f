#include "server/rpc/work_manager_service.h"

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "client/base/status_macros.h"
#include "drover/v1/work_manager.grpc.pb.h"
#include "server/rpc/reactors.h"

namespace drover {
namespace {

using Call = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// gRPC passes Schedule's request on unparsed, because the master parses it one
// job at a time, which is faster.
using Base = v1::WorkManager::WithRawCallbackMethod_Schedule<
    v1::WorkManager::CallbackService>;

std::string BytesOf(std::string_view request) { return std::string(request); }
std::string BytesOf(const google::protobuf::MessageLite& request) {
  return request.SerializeAsString();
}

// Returns how much of the RequestBudget to reserve for a request. Small
// requests are free, so that calls such as Cancel get through during a flood of
// large ones.
size_t BudgetedBytes(const google::protobuf::Message& request,
                     const CallRouter::Route& /*route*/) {
  return request.ByteSizeLong() > RequestBudget::kSmallRequestBytes
             ? request.SpaceUsedLong()
             : 0;
}
// A Schedule is counted here only if it is relayed. A master in this process
// counts it after parsing, when its size in memory is known.
size_t BudgetedBytes(std::string_view schedule,
                     const CallRouter::Route& route) {
  return route.relayed && schedule.size() > RequestBudget::kSmallRequestBytes
             ? schedule.size()
             : 0;
}

template <typename Response>
void SetResponse(Response answer, Response& response) {
  response = std::move(answer);
}
void SetResponse(const v1::ScheduleResponse& answer,
                 grpc::ByteBuffer& response) {
  SerializeInto(answer, response);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
// These define the handler of the RPC `Name`, which takes a v1::NameRequest and
// is served by Master::Name.
#define DROVER_UNARY_METHOD(Name, Response)                      \
  Reactor* Name(Call* call, const v1::Name##Request* request,    \
                v1::Response* response) override {               \
    return Unary(#Name, &Master::Name, call, request, response); \
  }
#define DROVER_STREAMING_METHOD(Name)                          \
  grpc::ServerWriteReactor<v1::Name##Response>* Name(          \
      Call* call, const v1::Name##Request* request) override { \
    return Streaming(#Name, &Master::Name, call, request);     \
  }
// NOLINTEND(bugprone-macro-parentheses)

class WorkManagerService final : public Base {
 public:
  WorkManagerService(const CallRouter& call_router, CallTimes& times)
      : call_router_(call_router), times_(times) {}

  Reactor* Schedule(Call* call, const grpc::ByteBuffer* request,
                    grpc::ByteBuffer* response) override {
    // If this fails, the slice stays empty and the master refuses it.
    grpc::Slice slice;
    std::ignore = request->DumpToSingleSlice(&slice);
    // gRPC would keep its buffer until the call ends. Freeing it now leaves one
    // copy of the jobs in memory, the one that the RequestBudget counts.
    const_cast<grpc::ByteBuffer*>(request)->Clear();
    const std::string_view bytes(reinterpret_cast<const char*>(slice.begin()),
                                 slice.size());
    return Unary("Schedule", &Master::Schedule, call, &bytes, response);
  }

  DROVER_UNARY_METHOD(GetServerStatus, ServerStatus)
  DROVER_UNARY_METHOD(GetJob, Job)
  DROVER_UNARY_METHOD(BatchGetJobs, BatchGetJobsResponse)
  DROVER_UNARY_METHOD(ListJobs, ListJobsResponse)
  DROVER_UNARY_METHOD(ExplainJob, ExplainJobResponse)
  DROVER_UNARY_METHOD(Cancel, CancelResponse)
  DROVER_UNARY_METHOD(Reschedule, RescheduleResponse)
  DROVER_UNARY_METHOD(ListWorkers, ListWorkersResponse)
  DROVER_UNARY_METHOD(DrainWorker, Worker)
  DROVER_UNARY_METHOD(ResizeWorker, Worker)
  DROVER_UNARY_METHOD(ListQueues, ListQueuesResponse)
  DROVER_UNARY_METHOD(PauseQueue, Queue)
  DROVER_UNARY_METHOD(ResumeQueue, Queue)
  DROVER_UNARY_METHOD(ListFeeds, ListFeedsResponse)
  DROVER_UNARY_METHOD(ListResources, ListResourcesResponse)
  DROVER_UNARY_METHOD(ReleaseResource, Resource)
  DROVER_UNARY_METHOD(WaitForAll, WaitForAllResponse)
  DROVER_UNARY_METHOD(WaitForAny, WaitForAnyResponse)
  DROVER_UNARY_METHOD(UpdateAttachment, UpdateAttachmentResponse)

  DROVER_STREAMING_METHOD(Watch)
  DROVER_STREAMING_METHOD(ReadOutput)
  DROVER_STREAMING_METHOD(Attach)
  DROVER_STREAMING_METHOD(Backup)

 private:
  // Serves a unary call with `method`, or relays it. `Handle` is void, or a
  // PendingCall for a method that can be cancelled.
  template <typename Request, typename Response, typename Handle>
  Reactor* Unary(std::string_view name,
                 Handle (Master::*method)(Request, Done<Response>), Call* call,
                 const auto* request, auto* response) {
    const SteadyTime start = Instant::Now().steady;
    CallResources resources;
    const auto route = Admit(*call, name, *request,
                             /*long_lived=*/!std::is_void_v<Handle>, resources);
    auto* reactor = new CancellableReactor(std::move(resources));
    Done<Response> done = [=, this](absl::StatusOr<Response> answer) {
      times_.Observe(name, Instant::Now().steady - start);
      if (answer.ok()) SetResponse(std::move(*answer), *response);
      reactor->End(answer.status());
    };
    if (!route.ok()) {
      done(route.status());
    } else if (const auto& relayed = route->relayed) {
      reactor->SetPendingCall(relayed);
      relayed->Write(BytesOf(*request), /*is_last=*/true);
      ParsedStream<Response>(relayed).Next(
          [relayed, done](absl::StatusOr<std::optional<Response>> answer) {
            if (!answer.ok()) return done(answer.status());
            if (!*answer)
              return done(absl::UnavailableError("the leader gave no answer"));
            // A relayed call must be read to its end.
            relayed->Next([](const auto& /*end*/) {});
            done(**std::move(answer));
          });
    } else if constexpr (std::is_void_v<Handle>) {
      ((*route->master).*method)(*request, std::move(done));
    } else {
      reactor->SetPendingCall(
          ((*route->master).*method)(*request, std::move(done)));
    }
    return reactor;
  }

  template <typename Request, typename Message>
  StreamReactor<Message>* Streaming(
      std::string_view name,
      std::shared_ptr<Stream<Message>> (Master::*method)(const Request&),
      Call* call, const Request* request) {
    CallResources resources;
    const auto route =
        Admit(*call, name, *request, /*long_lived=*/true, resources);
    if (!route.ok()) return new StreamReactor<Message>(route.status());
    if (const auto& master = route->master)
      return new StreamReactor<Message>(((*master).*method)(*request),
                                        std::move(resources));
    route->relayed->Write(request->SerializeAsString(), /*is_last=*/true);
    return new StreamReactor<Message>(
        std::make_shared<ParsedStream<Message>>(route->relayed),
        std::move(resources));
  }

  // Authorizes and routes a call, and fills in what it must hold until it ends.
  absl::StatusOr<CallRouter::Route> Admit(const Call& call,
                                          std::string_view name,
                                          const auto& request, bool long_lived,
                                          CallResources& resources) {
    DROVER_ASSIGN_OR_RETURN(
        CallRouter::Route route,
        call_router_.RouteCall(call, "WorkManager", name, long_lived));
    resources.permit = route.permit;
    if (long_lived) resources.master = route.master;
    auto reservation = RequestBudget::Reserve(BudgetedBytes(request, route));
    if (!reservation.ok()) {
      if (route.relayed) route.relayed->Cancel();
      return reservation.status();
    }
    resources.reservation = *std::move(reservation);
    return route;
  }

  const CallRouter& call_router_;
  CallTimes& times_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const CallRouter& call_router, CallTimes& times) {
  return std::make_unique<WorkManagerService>(call_router, times);
}

}  // namespace drover
