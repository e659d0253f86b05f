// Tokens, scopes, and the revocation of calls that are open.

#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

using Scopes = MasterOverGrpc;
using Revocation = MasterOverGrpc;

absl::Status TryPauseQueue(const TestClient& client) {
  v1::PauseQueueRequest request;
  request.set_name("queue");
  return client.Call(&v1::WorkManager::Stub::PauseQueue, request).status();
}

TEST_F(Scopes, UnixSocketAllowsEverythingWithoutAToken) {
  EXPECT_EQ(TryPauseQueue(local_), kOk);
  EXPECT_TRUE(TestWorker(local_).Join());
}

TEST_F(Scopes, TcpNeedsAKnownToken) {
  EXPECT_THAT(OverTcp("").TryListJobs(),
              Fails(grpc::UNAUTHENTICATED, "Bearer TOKEN"));
  EXPECT_THAT(OverTcp("other").TryListJobs(),
              Fails(grpc::UNAUTHENTICATED, "the token is wrong"));
  EXPECT_THAT(OverTcp("other").BeginWatch().Finish(),
              Fails(grpc::UNAUTHENTICATED));
}

TEST_F(Scopes, ReadAllowsOnlyReading) {
  const TestClient client = OverTcp("read");
  EXPECT_EQ(client.TryListJobs(), kOk);
  EXPECT_THAT(
      client.TrySchedule(),
      Fails(grpc::PERMISSION_DENIED,
            "Schedule needs the scope submit, and the caller has read"));
}

TEST_F(Scopes, SubmitIncludesReadButNotWorkerOrAdmin) {
  const TestClient client = OverTcp("submit");
  EXPECT_EQ(client.TrySchedule(), kOk);
  EXPECT_EQ(client.TryListJobs(), kOk);
  EXPECT_THAT(TryPauseQueue(client),
              Fails(grpc::PERMISSION_DENIED, "needs the scope admin"));
  EXPECT_THAT(TestWorker(client).Finish(),
              Fails(grpc::PERMISSION_DENIED, "needs the scope worker"));
}

TEST_F(Scopes, WorkerAllowsOnlyTheWorkerChannel) {
  const TestClient client = OverTcp("worker");
  EXPECT_THAT(client.TryListJobs(), Fails(grpc::PERMISSION_DENIED));
  EXPECT_TRUE(TestWorker(client).Join());
}

TEST_F(Scopes, AdminAllowsEverything) {
  const TestClient client = OverTcp("admin");
  EXPECT_EQ(client.TrySchedule(), kOk);
  EXPECT_EQ(TryPauseQueue(client), kOk);
  EXPECT_TRUE(TestWorker(client).Join());
}

TEST_F(Scopes, TokenThatIsListedTwiceHasBothScopes) {
  server_.access->SetTokens({{"both", Scope::kRead}, {"both", Scope::kWorker}});
  const TestClient client = OverTcp("both");
  EXPECT_EQ(client.TryListJobs(), kOk);
  EXPECT_TRUE(TestWorker(client).Join());
}

TEST(ClientCertificate, AloneGivesOnlyTheConfiguredScope) {
  const Caller caller{.has_certificate = true};
  EXPECT_THAT(Access(std::nullopt).Authorize(caller, "GetJob").status(),
              Fails(grpc::UNAUTHENTICATED, "tls_client_scope"));
  const Access access(Scope::kRead);
  EXPECT_EQ(access.Authorize(caller, "GetJob").status(), kOk);
  EXPECT_THAT(access.Authorize(caller, "Cancel").status(),
              Fails(grpc::PERMISSION_DENIED));
}

TEST(ClientCertificate, DoesNotExcuseAWrongToken) {
  const Caller caller{.has_certificate = true, .authorization = "Bearer other"};
  EXPECT_THAT(Access(Scope::kAdmin).Authorize(caller, "GetJob").status(),
              Fails(grpc::UNAUTHENTICATED));
}

TEST_F(Revocation, EndsTheWaitsStreamsAndChannelsOfARemovedToken) {
  const TestClient client = OverTcp("admin");
  OpenCall wait = client.BeginWait(local_.ScheduleJob());
  const OpenWatch watch = client.BeginWatch();
  TestWorker worker(client);
  ASSERT_TRUE(worker.Join());
  ASSERT_TRUE(server_.EventuallyHasOpenCalls(2));

  server_.access->SetTokens({});
  const auto revoked = Fails(grpc::UNAUTHENTICATED, "has been revoked");
  EXPECT_THAT(wait.Finish(), revoked);
  EXPECT_THAT(watch.Finish(), revoked);
  EXPECT_THAT(worker.Finish(), revoked);
}

TEST_F(Revocation, EndsACallWhoseTokenLosesTheScope) {
  const TestClient client = OverTcp("read");
  const OpenWatch watch = client.BeginWatch();
  server_.access->SetTokens({{"read", Scope::kWorker}});
  EXPECT_THAT(watch.Finish(),
              Fails(grpc::PERMISSION_DENIED, "needs the scope read"));
}

TEST_F(Revocation, LeavesTheCallsOfOtherTokensAndOfTheUnixSocketOpen) {
  const TestClient client = OverTcp("read");
  const TestClient local_with_token(server_.socket_address(), "admin");
  const int64_t job = local_.ScheduleJob();
  OpenCall over_tcp = client.BeginWait(job);
  OpenCall over_socket = local_with_token.BeginWait(job);
  ASSERT_TRUE(server_.EventuallyHasOpenCalls(2));

  server_.access->SetTokens({{"read", Scope::kRead}});
  local_.CancelJob(job);
  EXPECT_EQ(over_tcp.Finish(), kOk);
  EXPECT_EQ(over_socket.Finish(), kOk);
}

TEST(CallPermit, ReportsARevocationThatCameBeforeItsCallbackWasSet) {
  Access access(std::nullopt);
  access.SetTokens({{"token", Scope::kRead}});
  const auto permit =
      access.IssuePermit({.authorization = "Bearer token"}, "Watch");
  access.SetTokens({});
  int calls = 0;
  permit->OnRevoked([&] { ++calls; });
  EXPECT_EQ(calls, 1);
  access.SetTokens({{"other", Scope::kRead}});
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace drover
