// Calls that a follower relays to the leader.

#include "server/master/calls/request_budget.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

class Relaying : public testing::Test {
 protected:
  Relaying() {
    leader_.StartMaster();
    // The leader knows no token, so only the follower can have checked one.
    leader_.access->SetTokens({});
    leader_.access->SetRelaySecret("secret");
    follower_.router.SetDestination(nullptr, relay_);
  }
  ~Relaying() override {
    follower_.router.SetDestination(nullptr, nullptr, ShuttingDown());
    relay_->Close();
  }

  // A client that sends the headers that a follower would.
  static TestClient AsFollower(const TestServer& server,
                               const std::string& secret,
                               const std::string& scope) {
    TestClient client(server.tcp_address());
    client.headers = {{kRelaySecretHeader, secret},
                      {kRelayedScopeHeader, scope}};
    return client;
  }

  TestServer leader_;
  TestServer follower_;
  const std::shared_ptr<Relay> relay_ =
      Must(Relay::Open(leader_.tcp_address(), "secret", {}));
  const TestClient direct_{leader_.socket_address()};
  const TestClient relayed_{follower_.tcp_address(), "admin"};
};

TEST_F(Relaying, UnaryCallGetsTheLeadersAnswerOrError) {
  v1::GetJobRequest request;
  request.set_id(1);
  EXPECT_THAT(relayed_.Call(&v1::WorkManager::Stub::GetJob, request).status(),
              Fails(grpc::NOT_FOUND));
  EXPECT_EQ(relayed_.ScheduleJob(), 1);
  EXPECT_EQ(Must(direct_.Call(&v1::WorkManager::Stub::GetJob, request))
                .spec()
                .task()
                .name(),
            "noop");
}

TEST_F(Relaying, StreamDeliversTheLeadersMessages) {
  const OpenWatch watch = relayed_.BeginWatch();
  const int64_t job = direct_.ScheduleJob();
  v1::WatchResponse response;
  ASSERT_TRUE(watch.stream->Read(&response));
  ASSERT_EQ(response.events_size(), 1);
  EXPECT_EQ(response.events(0).job_id(), job);
  watch.context->TryCancel();
}

TEST_F(Relaying, FollowerChecksTheScope) {
  EXPECT_THAT(TestClient(follower_.tcp_address(), "read").TrySchedule(),
              Fails(grpc::PERMISSION_DENIED));
}

TEST_F(Relaying, LeaderAllowsOnlyTheRelayedScopeAndOnlyWithItsSecret) {
  EXPECT_EQ(AsFollower(leader_, "secret", "read").TryListJobs(), kOk);
  EXPECT_THAT(AsFollower(leader_, "secret", "read").TrySchedule(),
              Fails(grpc::PERMISSION_DENIED));
  EXPECT_THAT(AsFollower(leader_, "other", "read").TryListJobs(),
              Fails(grpc::UNAVAILABLE, "the lead has changed"));
}

TEST_F(Relaying, FormerLeaderRefusesRelayedCalls) {
  leader_.access->SetRelaySecret("");
  EXPECT_THAT(relayed_.TryListJobs(),
              Fails(grpc::UNAVAILABLE, "the lead has changed"));
  EXPECT_THAT(AsFollower(leader_, "", "read").TryListJobs(),
              Fails(grpc::UNAVAILABLE, "the lead has changed"));
}

TEST_F(Relaying, CallIsNotRelayedTwice) {
  follower_.access->SetRelaySecret("own secret");
  EXPECT_THAT(AsFollower(follower_, "own secret", "read").TryListJobs(),
              Fails(grpc::UNAVAILABLE, "the lead has changed"));
}

TEST_F(Relaying, ClientsCancellationReachesTheLeader) {
  OpenCall wait = relayed_.BeginWait(direct_.ScheduleJob());
  ASSERT_TRUE(leader_.EventuallyHasOpenCalls(1));
  wait.context->TryCancel();
  EXPECT_TRUE(leader_.EventuallyHasOpenCalls(0));
}

TEST_F(Relaying, RevocationAtTheFollowerEndsTheCallAtBothEnds) {
  const OpenWatch watch = relayed_.BeginWatch();
  follower_.access->SetTokens({});
  EXPECT_THAT(watch.Finish(), Fails(grpc::UNAUTHENTICATED, "has been revoked"));
  EXPECT_TRUE(leader_.EventuallyHasOpenCalls(0));
}

TEST_F(Relaying, ClosedRelayEndsOpenAndNewCallsAsUnavailable) {
  const OpenWatch watch = relayed_.BeginWatch();
  EXPECT_FALSE(relay_->broken());
  relay_->Close();
  EXPECT_TRUE(relay_->broken());
  EXPECT_THAT(watch.Finish(),
              Fails(grpc::UNAVAILABLE, "the call to the leader broke"));
  EXPECT_THAT(relayed_.TryListJobs(),
              Fails(grpc::UNAVAILABLE, "the lead has changed"));
}

TEST_F(Relaying, FollowerCountsAScheduleAgainstItsBudget) {
  // The two servers share a budget here, so keep the leader from counting.
  leader_.router.SetDestination(nullptr, nullptr, ShuttingDown());
  const auto others = Must(RequestBudget::Reserve(256 * kMiB));
  EXPECT_THAT(relayed_.TrySchedule(OneJob(2000)),
              Fails(grpc::UNAVAILABLE, "256 MiB of requests"));
}

TEST_F(Relaying, WorkerGetsJobsThroughAFollower) {
  TestWorker worker(relayed_);
  ASSERT_TRUE(worker.Join());
  EXPECT_TRUE(worker.IsAssigned(direct_.ScheduleJob()));
}

TEST_F(Relaying, LeaderRefusesAWorkerThatBrokeTheProtocolAtAFollower) {
  TestWorker worker(relayed_);
  ASSERT_TRUE(worker.Join());
  worker.SendSequence(1);
  worker.SendSequence(1);
  EXPECT_THAT(worker.Finish(), Fails(grpc::INVALID_ARGUMENT));
  ASSERT_TRUE(EventuallyWorkerIsDisconnected(direct_));

  TestWorker again(direct_);
  ASSERT_FALSE(again.Join());
  EXPECT_THAT(again.Finish().ToString(),
              testing::HasSubstr("refused until its lease"));
}

TEST(Relay, CannotBeOpenedToALeaderThatDoesNotListen) {
  const TemporaryFolder folder;
  EXPECT_THAT(Relay::Open("unix:" + (folder / "socket").native(), "secret", {})
                  .status(),
              Fails(grpc::UNAVAILABLE, "does not answer"));
}

}  // namespace
}  // namespace drover
