// What the server makes of who calls it: the rights of jobs, the waits of jobs
// for other jobs, and calls about the server's own process.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <vector>

#include "client/base/caller.h"
#include "server/rpc/forwarder.h"
#include "server/rpc/socket_peer.h"
#include "tests/unit/rpc/rpc_fixture.h"

namespace drover {
namespace {

using CallerStub = v1::WorkManager::Stub;

v1::Job JobAt(const TestClient& client, int64_t id) {
  v1::GetJobRequest request;
  request.set_id(id);
  return Must(client.Call(&CallerStub::GetJob, request));
}

// Schedules a job that claims to be confined or not, and returns what it is.
bool IsConfinedFrom(const TestClient& client, bool claimed) {
  v1::ScheduleRequest request = OneJob();
  request.mutable_defaults()->set_confined(claimed);
  request.mutable_jobs(0)->set_confined(claimed);
  const auto response = Must(client.Call(&CallerStub::Schedule, request));
  return JobAt(client, response.job_ids(0)).spec().confined();
}

absl::Status TryRestart(const TestClient& client,
                        const std::string& worker = "") {
  v1::RestartRequest request;
  request.set_worker(worker);
  return client.Call(&CallerStub::Restart, request).status();
}

RpcOptions WithConfinedPeers() {
  return {.peer_lookup = {.is_confined = [](int) { return true; }}};
}

// Makes `follower` relay to `leader` for as long as it exists.
class Following {
 public:
  Following(TestServer& follower, TestServer& leader)
      : follower_(follower),
        relay_(Must(Relay::Open(leader.tcp_address(), "secret", {}))) {
    leader.access->SetRelaySecret("secret");
    follower.router.SetDestination(nullptr, relay_);
  }
  ~Following() {
    follower_.router.SetDestination(nullptr, nullptr, ShuttingDown());
    relay_->Close();
  }

 private:
  TestServer& follower_;
  const std::shared_ptr<Relay> relay_;
};

using Rights = MasterOverGrpc;

TEST_F(Rights, JobIsConfinedByItsSubmitterAndNotByItsSpec) {
  for (const bool claimed : {false, true}) {
    EXPECT_FALSE(IsConfinedFrom(local_, claimed));
    EXPECT_FALSE(IsConfinedFrom(OverTcp("admin"), claimed));
    EXPECT_TRUE(IsConfinedFrom(OverTcp("submit"), claimed));
  }
  server_.access->SetTokens(
      {{"both", Scope::kSubmit}, {"both", Scope::kAdmin}});
  EXPECT_FALSE(IsConfinedFrom(OverTcp("both"), false));
}

TEST_F(Rights, JobIsConfinedOnceALimitedCallerHasRescheduledIt) {
  ASSERT_EQ(local_.ScheduleJob(), 1);
  v1::RescheduleRequest request;
  request.add_job_ids(1);
  const auto is_confined_after = [&](const TestClient& client) {
    local_.CancelJob(1);
    EXPECT_EQ(Must(client.Call(&CallerStub::Reschedule, request)).count(), 1);
    return JobAt(local_, 1).spec().confined();
  };
  EXPECT_FALSE(is_confined_after(local_));
  EXPECT_TRUE(is_confined_after(OverTcp("submit")));
  EXPECT_TRUE(is_confined_after(local_));
}

TEST(ConfinedCaller, StaysSoHoweverItsAddressIsSpelled) {
  const std::string name = "drover-job-0123456789abcdefw.7.1";
  for (const std::string& address :
       {"unix-abstract:" + name, "unix:%00" + name, "unix:@" + name}) {
    EXPECT_EQ(SocketPeerOf(address, "local").value().caller, "w:7:1");
    EXPECT_FALSE(SocketPeerOf(address, "insecure").value().confined);
  }
  for (const char* address :
       {"", "unknown", "fd:7", "unix:", "unix-abstract:", "unix:drover-job-0",
        "unix-abstract:drover%2Djob%2D0123456789abcdef"}) {
    EXPECT_TRUE(SocketPeerOf(address, "local").value().confined) << address;
    // A caller that is not on the socket needs a token.
    EXPECT_TRUE(SocketPeerOf(address, "").value_or(SocketPeer{true}).confined);
  }
  EXPECT_FALSE(SocketPeerOf("ipv4:127.0.0.1:7", "insecure").has_value());
}

TEST(ConfinedCaller, HasTheScopeSubmitUnlessItsTokenIsValid) {
  TestServer server(WithConfinedPeers());
  server.StartMaster();
  for (const char* token : {"", "wrong"}) {
    const TestClient job(server.socket_address(), token);
    EXPECT_TRUE(IsConfinedFrom(job, false));
    EXPECT_THAT(TryRestart(job),
                Fails(grpc::PERMISSION_DENIED, "confined job"));
    EXPECT_THAT(TestWorker(job).Finish(), Fails(grpc::PERMISSION_DENIED));
  }
  const TestClient admin(server.socket_address(), "admin");
  EXPECT_FALSE(IsConfinedFrom(admin, false));
  TestWorker worker(admin);
  ASSERT_TRUE(worker.Join());
  server.access->SetTokens({});
  EXPECT_THAT(worker.Finish(), Fails(grpc::PERMISSION_DENIED));
}

TEST(ConfinedCaller, IsNoAdminThroughAFollower) {
  TestServer leader;
  leader.StartMaster();
  TestServer follower(WithConfinedPeers());
  const Following following(follower, leader);
  const TestClient job(follower.socket_address());
  EXPECT_TRUE(IsConfinedFrom(job, false));
  EXPECT_THAT(TryRestart(job, "worker"), Fails(grpc::PERMISSION_DENIED));
}

TEST(ConfinedCaller, IsServedAsSuchWhileTheSearchForItsJobHangs) {
  std::promise<void> release;
  RpcOptions options = WithConfinedPeers();
  options.peer_lookup.find_caller = [released =
                                         release.get_future().share()](pid_t) {
    released.wait();
    return std::string();
  };
  TestServer server(options);
  server.StartMaster();
  EXPECT_TRUE(IsConfinedFrom(TestClient(server.socket_address()), false));
  release.set_value();
}

TEST(Forwarder, PassesOnEveryByteOfASocketThatCloses) {
  std::array<int, 2> near{};
  std::array<int, 2> far{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, near.data()), 0);
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, far.data()), 0);
  Forwarder forwarder;
  ASSERT_EQ(forwarder.Add(Descriptor(near[1]), Descriptor(far[0])), kOk);
  std::string sent;
  while (sent.size() < 4 * kMiB) sent += std::to_string(sent.size());
  const std::jthread writer([&sent, socket = Descriptor(near[0])] {
    EXPECT_EQ(send(socket.get(), sent.data(), sent.size(), 0),
              std::ssize(sent));
    shutdown(socket.get(), SHUT_RDWR);
  });
  const Descriptor reader(far[1]);
  std::string received;
  std::array<char, 1000> buffer{};
  for (ssize_t size = 0;
       (size = read(reader.get(), buffer.data(), buffer.size())) > 0;) {
    received.append(buffer.data(), size);
  }
  EXPECT_TRUE(received == sent);
}

// A master whose worker runs job 1, while jobs 2 and 3 cannot run.
class JobThatWaits : public testing::Test {
 protected:
  JobThatWaits() {
    server_.StartMaster();
    worker_.emplace(admin_);
    EXPECT_TRUE(worker_->Join());
    admin_.ScheduleJob();
    v1::WorkerMessage started;
    started.set_sequence(1);
    v1::Report& report = *started.add_reports();
    report.set_kind(v1::Report::STARTED);
    report.set_job_id(1);
    worker_->Receives([&](const v1::MasterMessage& message) {
      for (const auto& assignment : message.assignments())
        report.set_ticket(assignment.ticket());
      return !message.assignments().empty();
    });
    worker_->Send(started);
    caller_ = "instance:1:" + std::to_string(report.ticket());
    job_.headers[kCallerHeader] = caller_;
    EXPECT_EQ(admin_.TrySchedule(Later()), kOk);
    EXPECT_EQ(admin_.TrySchedule(Later()), kOk);
  }

  static v1::ScheduleRequest Later() {
    v1::ScheduleRequest request = OneJob();
    request.mutable_jobs(0)->mutable_delay()->set_seconds(3600);
    return request;
  }

  std::vector<int64_t> Awaited() const {
    const v1::Job job = JobAt(admin_, 1);
    return {job.awaited_job_ids().begin(), job.awaited_job_ids().end()};
  }
  bool EventuallyAwaits(const std::vector<int64_t>& ids) const {
    return Eventually([&] { return Awaited() == ids; });
  }

  TestServer server_;
  const TestClient admin_{server_.tcp_address(), "admin"};
  TestClient job_{server_.tcp_address(), "submit"};
  std::optional<TestWorker> worker_;
  std::string caller_;
};

TEST_F(JobThatWaits, HasItsCallsAddedUpUntilTheyEnd) {
  const OpenCall first = job_.BeginWait(2);
  const OpenCall second = job_.BeginWait(3);
  EXPECT_TRUE(EventuallyAwaits({2, 3}));
  v1::ExplainJobRequest why;
  why.set_id(1);
  worker_.reset();  // It would not answer.
  EXPECT_THAT(Must(admin_.Call(&CallerStub::ExplainJob, why)).summary(),
              testing::HasSubstr("waiting for jobs 2 and 3"));
  first.context->TryCancel();
  EXPECT_TRUE(EventuallyAwaits({3}));
  second.context->TryCancel();
  EXPECT_TRUE(EventuallyAwaits({}));
}

TEST_F(JobThatWaits, WaitsForTheJobsThatJoinItsAttachment) {
  v1::AttachRequest attach;
  attach.set_name("attachmentname0123");
  const auto context = job_.Context();
  const auto stream = job_.stub->Attach(context.get(), attach);
  v1::AttachResponse attached;
  ASSERT_TRUE(stream->Read(&attached));
  v1::ScheduleRequest request = Later();
  request.mutable_defaults()->mutable_attachment()->set_name(attach.name());
  ASSERT_EQ(job_.TrySchedule(request), kOk);
  EXPECT_TRUE(EventuallyAwaits({4}));
  context->TryCancel();
  EXPECT_TRUE(EventuallyAwaits({}));
}

TEST_F(JobThatWaits, IsNotConfusedWithOtherCallers) {
  std::vector<TestClient> others;
  for (const std::string& caller : std::vector<std::string>{
           "other" + caller_, caller_ + "0", "instance:1", ":::"}) {
    others.emplace_back(server_.tcp_address(), "submit")
        .headers[kCallerHeader] = caller;
  }
  others.emplace_back(server_.tcp_address(), "read").headers[kCallerHeader] =
      caller_;
  std::vector<OpenCall> calls;
  calls.reserve(others.size() + 1);
  for (const TestClient& other : others) calls.push_back(other.BeginWait(2));
  EXPECT_TRUE(server_.EventuallyHasOpenCalls(static_cast<int>(others.size())));
  calls.push_back(job_.BeginWait(3));
  EXPECT_TRUE(EventuallyAwaits({3}));
  for (const OpenCall& call : calls) call.context->TryCancel();
}

TEST_F(JobThatWaits, IsKnownByItsProcessThroughAFollower) {
  TestServer follower(
      {.peer_lookup = {.find_caller = [this](pid_t) { return caller_; }}});
  const Following following(follower, server_);
  const TestClient job(follower.socket_address());
  const OpenCall wait = job.BeginWait(2);
  EXPECT_TRUE(EventuallyAwaits({2}));
  wait.context->TryCancel();
}

TEST(Restart, OfAFollowerIsItsOwnAndSoIsItsVersion) {
  TestServer leader({.process = {.version = "1"}});
  leader.StartMaster();
  TestServer follower({.process = {.version = "2", .restart = [] {
                                     return absl::FailedPreconditionError(
                                         "the follower refuses");
                                   }}});
  const Following following(follower, leader);
  const TestClient client(follower.socket_address());
  EXPECT_THAT(TryRestart(client),
              Fails(grpc::FAILED_PRECONDITION, "the follower refuses"));
  EXPECT_EQ(Must(client.Call(&CallerStub::GetServerStatus)).version(), "2");
}

using WorkerRestart = MasterOverGrpc;

TEST_F(WorkerRestart, GoesByTheWorkersAnswer) {
  EXPECT_THAT(TryRestart(local_, "test-worker"), Fails(grpc::NOT_FOUND));
  TestWorker worker(local_);
  ASSERT_TRUE(worker.Join());
  const auto restart_answered_with = [&](v1::Finding finding) {
    v1::RestartRequest request;
    request.set_worker("test-worker");
    OpenCall call = local_.Begin(&CallerStub::Restart, request);
    worker.Receives([&](const v1::MasterMessage& message) {
      if (message.inspections().empty()) return false;
      finding.set_id(message.inspections(0).id());
      return message.inspections(0).restart();
    });
    v1::WorkerMessage answer;
    *answer.add_findings() = std::move(finding);
    worker.Send(answer);
    return call.Finish();
  };
  v1::Finding finding;
  finding.mutable_worker();
  EXPECT_THAT(restart_answered_with(finding),
              Fails(grpc::FAILED_PRECONDITION, "too old"));
  finding.mutable_worker()->mutable_start_time()->set_seconds(1);
  EXPECT_EQ(restart_answered_with(finding), kOk);
  finding.set_refusal("a bad key");
  EXPECT_THAT(restart_answered_with(finding),
              Fails(grpc::FAILED_PRECONDITION, "a bad key"));
}

}  // namespace
}  // namespace drover
