#include "server/rpc/work_manager_service.h"

#include <type_traits>
#include <utility>

#include "drover/v1/work_manager.grpc.pb.h"
#include "server/rpc/reactors.h"
#include "server/rpc/reception.h"

namespace drover {
namespace {

using Call = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// A batch's thousands of small parts are made and freed as one.
class ScheduleAllocator final
    : public grpc::MessageAllocator<v1::ScheduleRequest, v1::ScheduleResponse> {
  class Holder final
      : public grpc::MessageHolder<v1::ScheduleRequest, v1::ScheduleResponse> {
   public:
    Holder() {
      set_request(v1::ScheduleRequest::default_instance().New(&arena_));
      set_response(&response_);
    }
    void Release() override { delete this; }

   private:
    google::protobuf::Arena arena_;
    v1::ScheduleResponse response_;
  };

  Holder* AllocateMessages() override { return new Holder; }
};

class WorkManagerService final : public v1::WorkManager::CallbackService {
 public:
  WorkManagerService(const Reception& reception, CallTimes& times)
      : reception_(reception), times_(times) {
    SetMessageAllocatorFor_Schedule(&allocator_);
  }

  Reactor* Schedule(Call* call, const v1::ScheduleRequest* request,
                    v1::ScheduleResponse* response) override {
    return Unary("Schedule", &Master::Schedule, call, request, response);
  }
  Reactor* GetJob(Call* call, const v1::GetJobRequest* request,
                  v1::Job* response) override {
    return Unary("GetJob", &Master::GetJob, call, request, response);
  }
  Reactor* BatchGetJobs(Call* call, const v1::BatchGetJobsRequest* request,
                        v1::BatchGetJobsResponse* response) override {
    return Unary("BatchGetJobs", &Master::BatchGetJobs, call, request,
                 response);
  }
  Reactor* ListJobs(Call* call, const v1::ListJobsRequest* request,
                    v1::ListJobsResponse* response) override {
    return Unary("ListJobs", &Master::ListJobs, call, request, response);
  }
  Reactor* ExplainJob(Call* call, const v1::ExplainJobRequest* request,
                      v1::ExplainJobResponse* response) override {
    return Unary("ExplainJob", &Master::ExplainJob, call, request, response);
  }
  Reactor* Cancel(Call* call, const v1::CancelRequest* request,
                  v1::CancelResponse* response) override {
    return Unary("Cancel", &Master::Cancel, call, request, response);
  }
  Reactor* Reschedule(Call* call, const v1::RescheduleRequest* request,
                      v1::RescheduleResponse* response) override {
    return Unary("Reschedule", &Master::Reschedule, call, request, response);
  }
  Reactor* ListWorkers(Call* call, const v1::ListWorkersRequest* request,
                       v1::ListWorkersResponse* response) override {
    return Unary("ListWorkers", &Master::ListWorkers, call, request, response);
  }
  Reactor* DrainWorker(Call* call, const v1::DrainWorkerRequest* request,
                       v1::Worker* response) override {
    return Unary("DrainWorker", &Master::DrainWorker, call, request, response);
  }
  Reactor* ResizeWorker(Call* call, const v1::ResizeWorkerRequest* request,
                        v1::Worker* response) override {
    return Unary("ResizeWorker", &Master::ResizeWorker, call, request,
                 response);
  }
  Reactor* ListQueues(Call* call, const v1::ListQueuesRequest* request,
                      v1::ListQueuesResponse* response) override {
    return Unary("ListQueues", &Master::ListQueues, call, request, response);
  }
  Reactor* PauseQueue(Call* call, const v1::PauseQueueRequest* request,
                      v1::Queue* response) override {
    return Unary("PauseQueue", &Master::PauseQueue, call, request, response);
  }
  Reactor* ResumeQueue(Call* call, const v1::ResumeQueueRequest* request,
                       v1::Queue* response) override {
    return Unary("ResumeQueue", &Master::ResumeQueue, call, request, response);
  }
  Reactor* ListFeeds(Call* call, const v1::ListFeedsRequest* request,
                     v1::ListFeedsResponse* response) override {
    return Unary("ListFeeds", &Master::ListFeeds, call, request, response);
  }
  Reactor* ListResources(Call* call, const v1::ListResourcesRequest* request,
                         v1::ListResourcesResponse* response) override {
    return Unary("ListResources", &Master::ListResources, call, request,
                 response);
  }
  Reactor* ReleaseResource(Call* call,
                           const v1::ReleaseResourceRequest* request,
                           v1::Resource* response) override {
    return Unary("ReleaseResource", &Master::ReleaseResource, call, request,
                 response);
  }
  Reactor* WaitForAll(Call* call, const v1::WaitForAllRequest* request,
                      v1::WaitForAllResponse* response) override {
    return Unary("WaitForAll", &Master::WaitForAll, call, request, response);
  }
  Reactor* WaitForAny(Call* call, const v1::WaitForAnyRequest* request,
                      v1::WaitForAnyResponse* response) override {
    return Unary("WaitForAny", &Master::WaitForAny, call, request, response);
  }
  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(
      Call* call, const v1::WatchRequest* request) override {
    return Streaming("Watch", &Master::Watch, call, request);
  }
  grpc::ServerWriteReactor<v1::ReadOutputResponse>* ReadOutput(
      Call* call, const v1::ReadOutputRequest* request) override {
    return Streaming("ReadOutput", &Master::ReadOutput, call, request);
  }

 private:
  template <typename Request, typename Response, typename Handle>
  Reactor* Unary(std::string_view name,
                 Handle (Master::*method)(const Request&, Done<Response>),
                 Call* call, const Request* request, Response* response) {
    auto* reactor = new CancellableReactor;
    Done<Response> done = [=, this, start = Instant::Now().steady](
                              absl::StatusOr<Response> answer) {
      times_.Observe(name, Instant::Now().steady - start);
      if (answer.ok()) *response = std::move(*answer);
      reactor->Finish(ToGrpc(answer.status()));
    };
    const auto referral = reception_.Receive(*call, "WorkManager", name);
    if (!referral.ok()) {
      done(referral.status());
    } else if (const auto& relayed = referral->relayed) {
      reactor->Hold(relayed);
      relayed->Write(request->SerializeAsString(), /*is_last=*/true);
      Parsed<Response>(relayed).Next(
          [relayed, done](absl::StatusOr<std::optional<Response>> answer) {
            if (!answer.ok()) return done(answer.status());
            if (!*answer)
              return done(absl::UnavailableError("the leader gave no answer"));
            relayed->Next([](const auto& /*end*/) {});
            done(**std::move(answer));
          });
    } else if constexpr (std::is_void_v<Handle>) {
      ((*referral->master).*method)(*request, std::move(done));
    } else {
      reactor->Keep(referral->master);
      reactor->Hold(((*referral->master).*method)(*request, std::move(done)));
    }
    return reactor;
  }

  template <typename Request, typename Message>
  StreamReactor<Message>* Streaming(
      std::string_view name,
      std::shared_ptr<Stream<Message>> (Master::*method)(const Request&),
      Call* call, const Request* request) {
    const auto referral = reception_.Receive(*call, "WorkManager", name);
    if (!referral.ok()) return new StreamReactor<Message>(referral.status());
    if (const auto& master = referral->master)
      return new StreamReactor<Message>(((*master).*method)(*request), master);
    referral->relayed->Write(request->SerializeAsString(), /*is_last=*/true);
    return new StreamReactor<Message>(
        std::make_shared<Parsed<Message>>(referral->relayed));
  }

  const Reception& reception_;
  CallTimes& times_;
  ScheduleAllocator allocator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkManagerService(
    const Reception& reception, CallTimes& times) {
  return std::make_unique<WorkManagerService>(reception, times);
}

}  // namespace drover
