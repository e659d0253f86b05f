#include "server/rpc/work_manager_service.h"

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "client/base/status_macros.h"
#include "drover/v1/work_manager.grpc.pb.h"
#include "server/rpc/awaited_jobs.h"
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

// Returns what keeps the calling job lending its CPUs, or null if the caller is
// no job or the call waits for none.
std::shared_ptr<void> LendIfJobWaits(const CallRouter::Route& route,
                                     const auto& request) {
  if (route.calling_job.empty()) return nullptr;
  AwaitedJobs jobs = JobsAwaitedBy(request);
  if (jobs.empty()) return nullptr;
  return route.master->LendWhileWaiting(route.calling_job, std::move(jobs));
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
  WorkManagerService(const CallRouter& call_router, CallTimes& times,
                     ServerProcess process, Executor& restarter)
      : call_router_(call_router),
        times_(times),
        process_(std::move(process)),
        restarter_(restarter) {}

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
    return Unary("Schedule", &Master::Schedule, call, &bytes, response,
                 &Master::ScheduleLimited);
  }

  Reactor* Reschedule(Call* call, const v1::RescheduleRequest* request,
                      v1::RescheduleResponse* response) override {
    return Unary("Reschedule", &Master::Reschedule, call, request, response,
                 &Master::RescheduleLimited);
  }

  Reactor* Restart(Call* call, const v1::RestartRequest* request,
                   v1::RestartResponse* response) override {
    if (!request->worker().empty())
      return Unary("Restart", &Master::RestartWorker, call, request, response);
    // A replica restarts itself, and not its leader.
    auto* reactor = new CancellableReactor({});
    absl::Status begun = call_router_.Authorize(*call, "Restart");
    if (!process_.restart)
      begun.Update(
          absl::FailedPreconditionError("this server cannot restart itself"));
    if (begun.ok())
      begun = restarter_.Post(
          [this, reactor] { reactor->End(process_.restart()); });
    if (!begun.ok()) reactor->End(begun);
    return reactor;
  }

  DROVER_UNARY_METHOD(GetServerStatus, ServerStatus)
  DROVER_UNARY_METHOD(GetJob, Job)
  DROVER_UNARY_METHOD(BatchGetJobs, BatchGetJobsResponse)
  DROVER_UNARY_METHOD(ListJobs, ListJobsResponse)
  DROVER_UNARY_METHOD(ExplainJob, ExplainJobResponse)
  DROVER_UNARY_METHOD(Cancel, CancelResponse)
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
  // PendingCall for a method that can be cancelled. If `limited` is given, it
  // serves the callers that are not admins.
  template <typename Request, typename Response, typename Handle>
  Reactor* Unary(std::string_view name,
                 Handle (Master::*method)(Request, Done<Response>), Call* call,
                 const auto* request, auto* response,
                 decltype(method) limited = nullptr) {
    const SteadyTime start = Instant::Now().steady;
    CallResources resources;
    const auto route = Admit(*call, name, *request,
                             /*long_lived=*/!std::is_void_v<Handle>, resources);
    if (route.ok()) {
      resources.lending = LendIfJobWaits(*route, *request);
      if (limited != nullptr && route->scope != Scope::kAdmin) method = limited;
    }
    auto* reactor = new CancellableReactor(std::move(resources));
    Done<Response> done = [=, this](absl::StatusOr<Response> answer) {
      times_.Observe(name, Instant::Now().steady - start);
      if constexpr (std::is_same_v<Response, v1::ServerStatus>) {
        if (answer.ok()) DescribeProcess(*answer);
      }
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
    if (const auto& master = route->master) {
      auto stream = ((*master).*method)(*request);
      // This comes second, so that an Attach has added its jobs.
      resources.lending = LendIfJobWaits(*route, *request);
      return new StreamReactor<Message>(std::move(stream),
                                        std::move(resources));
    }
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

  // A follower replaces what the leader has said of its own process.
  void DescribeProcess(v1::ServerStatus& status) const {
    status.set_version(process_.version);
    *status.mutable_start_time() = ToProto(process_.start_time);
  }

  const CallRouter& call_router_;
  CallTimes& times_;
  const ServerProcess process_;
  Executor& restarter_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const CallRouter& call_router, CallTimes& times, ServerProcess process,
    Executor& restarter) {
  return std::make_unique<WorkManagerService>(call_router, times,
                                              std::move(process), restarter);
}

}  // namespace drover
