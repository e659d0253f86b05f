// Routing to the master, the end of long-lived calls, and health.

#include "grpc/health/v1/health.grpc.pb.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

using Cancellation = MasterOverGrpc;
using Health = MasterOverGrpc;
using UnaryCalls = MasterOverGrpc;

bool IsServing(const TestClient& client, const std::string& service = "") {
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  grpc::health::v1::HealthCheckResponse response;
  Must(FromGrpc(grpc::health::v1::Health::NewStub(client.channel)
                    ->Check(client.Context().get(), request, &response)));
  return response.status() == grpc::health::v1::HealthCheckResponse::SERVING;
}

TEST(Routing, EveryKindOfCallIsRefusedUntilThereIsAMaster) {
  TestServer server;
  const TestClient client(server.socket_address());
  const auto starting = Fails(grpc::UNAVAILABLE, "the server is starting");
  EXPECT_THAT(client.TrySchedule(), starting);
  EXPECT_THAT(client.BeginWatch().Finish(), starting);
  EXPECT_THAT(TestWorker(client).Finish(), starting);

  server.StartMaster();
  EXPECT_EQ(client.TrySchedule(), kOk);
}

TEST(Routing, CallerWithoutATokenDoesNotLearnWhyCallsAreRefused) {
  const TestServer server;
  EXPECT_THAT(TestClient(server.tcp_address()).TryListJobs(),
              Fails(grpc::UNAUTHENTICATED));
}

TEST(Routing, WithdrawnMasterGetsNoNewCallsButFinishesItsOpenOnes) {
  TestServer server;
  server.StartMaster();
  const TestClient client(server.socket_address());
  const OpenWatch watch = client.BeginWatch();

  server.router.SetDestination(nullptr, nullptr,
                               absl::UnavailableError("no leader"));
  EXPECT_EQ(server.router.master(), nullptr);
  EXPECT_THAT(client.TryListJobs(), Fails(grpc::UNAVAILABLE, "no leader"));
  server.master->Stop();
  EXPECT_THAT(watch.Finish(), Fails(grpc::UNAVAILABLE, "shutting down"));
}

TEST_F(UnaryCalls, ScheduleDeliversItsJobsAndReturnsTheirIds) {
  // This is large enough to arrive in several of gRPC's buffers.
  v1::ScheduleRequest request = OneJob(500'000);
  request.MergeFrom(OneJob());
  EXPECT_THAT(
      Must(local_.Call(&v1::WorkManager::Stub::Schedule, request)).job_ids(),
      testing::ElementsAre(1, 2));

  v1::GetJobRequest first;
  first.set_id(1);
  const v1::Job job = Must(local_.Call(&v1::WorkManager::Stub::GetJob, first));
  EXPECT_TRUE(job.spec().task().payload() == request.jobs(0).task().payload());
}

TEST_F(UnaryCalls, OversizedScheduleGetsDroversOwnMessage) {
  EXPECT_THAT(local_.TrySchedule(OneJob(kMaxScheduleBytes)),
              Fails(grpc::RESOURCE_EXHAUSTED, "32 MiB a Schedule"));
}

TEST_F(UnaryCalls, AreTimedByMethodEvenIfTheyFail) {
  ASSERT_THAT(local_.TrySchedule({}),
              Fails(grpc::INVALID_ARGUMENT, "jobs is empty"));
  ASSERT_EQ(local_.TryListJobs(), kOk);
  EXPECT_THAT(
      server_.rpc->call_times().Snapshot(),
      testing::ElementsAre(testing::Key("ListJobs"), testing::Key("Schedule")));
}

TEST_F(Cancellation, WaitEndsOnTheServerWhenItsClientCancels) {
  OpenCall wait = local_.BeginWait(local_.ScheduleJob());
  ASSERT_TRUE(server_.EventuallyHasOpenCalls(1));
  wait.context->TryCancel();
  EXPECT_TRUE(server_.EventuallyHasOpenCalls(0));
}

TEST_F(Cancellation, IdleStreamEndsOnTheServerWhenItsClientCancels) {
  const OpenWatch watch = local_.BeginWatch();
  ASSERT_TRUE(server_.EventuallyHasOpenCalls(1));
  watch.context->TryCancel();
  EXPECT_TRUE(server_.EventuallyHasOpenCalls(0));
}

TEST_F(Cancellation, ServerThatStopsEndsTheStreamsThatAreOpen) {
  const OpenWatch watch = local_.BeginWatch();
  server_.rpc.reset();
  EXPECT_THAT(watch.Finish(), Fails(grpc::UNAVAILABLE));
  EXPECT_TRUE(server_.EventuallyHasOpenCalls(0));
}

TEST_F(Health, FollowsReadinessAndNeedsNoToken) {
  const TestClient client = OverTcp("");
  server_.rpc->StopUpdatingHealth();
  for (const bool ready : {true, false, true}) {
    server_.ready = ready;
    server_.rpc->UpdateHealth();
    EXPECT_EQ(IsServing(client), ready);
    EXPECT_EQ(IsServing(client, "drover.v1.WorkManager"), ready);
  }
}

TEST_F(Health, UpdatesByItselfAndDoesNotStopOtherCalls) {
  server_.ready = false;
  EXPECT_TRUE(Eventually([&] { return !IsServing(local_); }));
  EXPECT_EQ(local_.TrySchedule(), kOk);
}

}  // namespace
}  // namespace drover
