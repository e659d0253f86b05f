// Starts and stops real daemons in this process, and calls them over gRPC.

#include "server/daemon/daemon.h"
#include "client/base/status_macros.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <grpcpp/create_channel.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/base/descriptor.h"
#include "client/base/starting.h"
#include "drover/paths.h"
#include "drover/v1/work_manager.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace drover {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
namespace fs = std::filesystem;

constexpr auto kTestTimeout = 60s;

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kTestTimeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

// A call's context, with a deadline so that a broken daemon fails the test.
struct CallContext : grpc::ClientContext {
  CallContext() {
    set_deadline(std::chrono::system_clock::now() + kTestTimeout);
  }
};

// Counts this process's threads, except gRPC's. Drover's threads either have
// one of these names or inherit the main thread's.
int CountOwnThreads() {
  std::string main_name;
  std::getline(std::ifstream("/proc/self/comm"), main_name);
  int count = 0;
  for (const auto& thread : fs::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(thread.path() / "comm"), name);
    count += name == main_name || name.starts_with("drover") ||
             name.starts_with("pool") || name.starts_with("feeds");
  }
  return count;
}

// Listens on a free loopback port for as long as it lives.
struct TakenPort {
  TakenPort() {
    sockaddr_in bound{.sin_family = AF_INET,
                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&bound);
    socklen_t size = sizeof(bound);
    EXPECT_EQ(bind(listener.get(), generic, size), 0);
    EXPECT_EQ(listen(listener.get(), 1), 0);
    EXPECT_EQ(getsockname(listener.get(), generic, &size), 0);
    address.port = ntohs(bound.sin_port);
  }

  Descriptor listener{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  HostPort address{"127.0.0.1"};
};

// What the handler of the task "gated" shares with a test. The handler returns
// once the gate is open or its job is stopped.
struct Gate {
  std::atomic<int> entries = 0;
  std::atomic<bool> is_open = false;
};

class DaemonTest : public testing::Test {
 protected:
  DaemonTest() {
    // This also starts the log's thread, which never ends.
    ConfigureLog(LogFormat::kText, LogLevel::kError);
    fs::create_directories(folder_);
    settings_.fixed.data_dir = folder_;
    settings_.fixed.drain_grace = kTestTimeout;
    settings_.slots = 1;
  }
  ~DaemonTest() override {
    daemon_.reset();
    fs::remove_all(folder_);
  }

  absl::StatusOr<std::unique_ptr<Daemon>> NewDaemon() const {
    const auto gated = [gate = gate_](JobContext& job) {
      ++gate->entries;
      Eventually(
          [&] { return gate->is_open || job.stop_token().stop_requested(); });
      return std::string("passed");
    };
    return Daemon::Start(settings_, {{"gated", gated}}, [] {});
  }

  absl::Status Start() {
    DROVER_ASSIGN_OR_RETURN(daemon_, NewDaemon());
    return absl::OkStatus();
  }

  // Makes a new connection, which knows nothing of an earlier daemon's end.
  std::shared_ptr<grpc::Channel> Connect() const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    return grpc::CreateCustomChannel("unix:" + socket_.native(),
                                     grpc::InsecureChannelCredentials(),
                                     arguments);
  }

  std::unique_ptr<v1::WorkManager::Stub> Stub() const {
    return v1::WorkManager::NewStub(Connect());
  }

  int64_t Schedule(const std::string& task) const {
    v1::ScheduleRequest request;
    request.add_jobs()->mutable_task()->set_name(task);
    v1::ScheduleResponse response;
    CallContext call;
    EXPECT_EQ(Stub()->Schedule(&call, request, &response).error_message(), "");
    return response.job_ids().empty() ? 0 : response.job_ids(0);
  }

  v1::Job GetJob(int64_t id) const {
    v1::GetJobRequest request;
    request.set_id(id);
    v1::Job job;
    CallContext call;
    EXPECT_EQ(Stub()->GetJob(&call, request, &job).error_message(), "");
    return job;
  }

  bool Completes(int64_t id) const {
    v1::WaitForAllRequest request;
    request.add_job_ids(id);
    v1::WaitForAllResponse response;
    CallContext call;
    return Stub()->WaitForAll(&call, request, &response).ok() &&
           response.jobs(0).state() == v1::Job::COMPLETED;
  }

  grpc::Status ListQueues() const {
    v1::ListQueuesResponse response;
    CallContext call;
    return Stub()->ListQueues(&call, {}, &response);
  }

  // Asks the gRPC health service.
  bool IsReady() const {
    namespace health = grpc::health::v1;
    health::HealthCheckResponse response;
    CallContext call;
    EXPECT_TRUE(
        health::Health::NewStub(Connect())->Check(&call, {}, &response).ok());
    return response.status() == health::HealthCheckResponse::SERVING;
  }

  // Applies `command` to the folder's lock. A lock of an open file description
  // (OFD) conflicts with this process's own POSIX lock, as another process's
  // would. The file stays open, because closing it would release the daemon's
  // lock.
  struct flock LockAsOutsider(int command, int16_t type) {
    if (!lock_file_.valid()) {
      lock_file_ = Descriptor(open((folder_ / "droverd.lock").c_str(),
                                   O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    }
    struct flock lock{.l_type = type, .l_whence = SEEK_SET};
    EXPECT_EQ(fcntl(lock_file_.get(), command, &lock), 0);
    return lock;
  }

  bool IsLocked() {
    return LockAsOutsider(F_OFD_GETLK, F_WRLCK).l_type != F_UNLCK;
  }

  void ExpectNothingLeft(int threads_before) {
    EXPECT_FALSE(IsLocked());
    EXPECT_FALSE(fs::exists(socket_));
    EXPECT_TRUE(
        Eventually([&] { return CountOwnThreads() <= threads_before; }));
  }

  // Starts twice, to show that the first failure does not affect the second.
  void ExpectStartFailsCleanly(const std::string& message) {
    const int threads = CountOwnThreads();
    for (int i = 0; i < 2; ++i) {
      EXPECT_THAT(Start().ToString(), HasSubstr(message));
      ExpectNothingLeft(threads);
    }
  }

  void ExpectStartsAndRunsAJob() {
    ASSERT_EQ(Start(), absl::OkStatus());
    EXPECT_TRUE(Completes(Schedule("noop")));
  }

  // Starts a daemon whose only slot runs a job that waits at the gate.
  int64_t StartWithRunningJob() {
    EXPECT_EQ(Start(), absl::OkStatus());
    const int64_t id = Schedule("gated");
    EXPECT_TRUE(Eventually([&] { return gate_->entries == 1; }));
    return id;
  }

  // Restarts with no slots, so that the jobs stay as they were stored.
  void RestartWithoutSlots() {
    daemon_.reset();
    settings_.slots = 0;
    ASSERT_EQ(Start(), absl::OkStatus());
  }

  const fs::path folder_ =
      fs::temp_directory_path() / absl::StrCat("drover-daemon-", getpid());
  const fs::path socket_ = folder_ / kSocketFileName;
  const fs::path database_ = folder_ / "drover.db";
  const std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();
  Settings settings_;
  Descriptor lock_file_;
  std::unique_ptr<Daemon> daemon_;
};

TEST_F(DaemonTest, IsReadyAndHoldsTheLockOnceStartReturns) {
  ASSERT_EQ(Start(), absl::OkStatus());
  EXPECT_TRUE(IsReady());
  EXPECT_TRUE(IsLocked());
  EXPECT_TRUE(Completes(Schedule("noop")));
}

TEST_F(DaemonTest, StartMakesPrivateFilesAndRestoresTheUmask) {
  const mode_t original = umask(0);
  const absl::Status started = Start();
  EXPECT_EQ(umask(original), 0U);
  ASSERT_EQ(started, absl::OkStatus());
  for (const auto& file : fs::directory_iterator(folder_)) {
    EXPECT_EQ(file.status().permissions() & ~fs::perms::owner_all,
              fs::perms::none)
        << file.path();
  }
}

TEST_F(DaemonTest, TellsCallersThatItIsStartingWhileTheStoreOpens) {
  ExpectStartsAndRunsAJob();
  daemon_.reset();
  // A lease blocks the daemon's open() of the store until it is released. The
  // holder is notified with SIGURG, which is ignored, in place of SIGIO.
  const Descriptor lease(open(database_.c_str(), O_RDWR | O_CLOEXEC));
  fcntl(lease.get(), F_SETSIG, SIGURG);
  if (fcntl(lease.get(), F_SETLEASE, F_WRLCK) != 0)
    GTEST_SKIP() << "this file system has no leases";
  auto started = std::async(std::launch::async, [this] { return Start(); });

  EXPECT_TRUE(Eventually([this] {
    return ListQueues().error_message() == client::kServerIsStarting;
  }));
  EXPECT_EQ(ListQueues().error_code(), grpc::UNAVAILABLE);
  EXPECT_FALSE(IsReady());

  fcntl(lease.get(), F_SETLEASE, F_UNLCK);
  ASSERT_EQ(started.get(), absl::OkStatus());
  EXPECT_TRUE(IsReady());
  EXPECT_TRUE(Completes(Schedule("noop")));
}

TEST_F(DaemonTest, SecondDaemonOnTheFolderIsRefusedAndHarmsNothing) {
  const int64_t running = StartWithRunningJob();
  for (const fs::path& spelling : {folder_, folder_ / "."}) {
    settings_.fixed.data_dir = spelling;
    EXPECT_THAT(NewDaemon().status().ToString(),
                HasSubstr(absl::StrCat("in use by another droverd (pid ",
                                       getpid(), ")")));
  }
  EXPECT_TRUE(IsLocked());
  gate_->is_open = true;
  EXPECT_TRUE(Completes(running));
  EXPECT_EQ(gate_->entries, 1);
}

TEST_F(DaemonTest, FolderThatAnotherProcessHasLockedIsRefusedUntouched) {
  LockAsOutsider(F_OFD_SETLK, F_WRLCK);
  EXPECT_THAT(Start().ToString(), HasSubstr("in use by another droverd"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
  LockAsOutsider(F_OFD_SETLK, F_UNLCK);
  ExpectStartsAndRunsAJob();
}

TEST_F(DaemonTest, StartOnATakenPortLeavesNothingAndCanBeRepeated) {
  {
    const TakenPort taken;
    settings_.fixed.listen = taken.address;
    ExpectStartFailsCleanly("the port is in use by");
  }
  settings_.fixed.listen->port = 0;
  ExpectStartsAndRunsAJob();
}

TEST_F(DaemonTest, StartOnADamagedStoreLeavesNothingAndCanBeRepeated) {
  std::ofstream(database_) << "not a store";
  ExpectStartFailsCleanly("is missing or damaged");
  fs::remove(database_);
  ExpectStartsAndRunsAJob();
}

TEST_F(DaemonTest, StartThatFailsAtItsLastStepRunsNoJobAndLeavesNothing) {
  RestartWithoutSlots();
  const int64_t waiting = Schedule("gated");
  daemon_.reset();
  gate_->is_open = true;
  settings_.slots = 1;
  // The port passes both early checks. The metrics server then finds it taken,
  // when the master and the gRPC server are already running.
  settings_.fixed.listen = settings_.fixed.metrics_listen = TakenPort().address;
  ExpectStartFailsCleanly("cannot serve metrics");
  EXPECT_EQ(gate_->entries, 0);

  settings_.fixed.metrics_listen.reset();
  ASSERT_EQ(Start(), absl::OkStatus());
  EXPECT_TRUE(Completes(waiting));
}

TEST_F(DaemonTest, DrainStoresRunningJobsResultsAndStartsNoOthers) {
  const int64_t running = StartWithRunningJob();
  const int64_t waiting = Schedule("gated");
  std::jthread drain([this] { daemon_->Drain(); });
  // The master still answers, though it no longer says that it is ready.
  EXPECT_TRUE(Eventually([this] {
    v1::ListWorkersResponse response;
    CallContext call;
    return Stub()->ListWorkers(&call, {}, &response).ok() &&
           response.workers(0).health() == v1::Worker::DRAINING;
  }));
  EXPECT_FALSE(IsReady());
  gate_->is_open = true;
  drain.join();

  RestartWithoutSlots();
  EXPECT_EQ(GetJob(running).state(), v1::Job::COMPLETED);
  EXPECT_EQ(GetJob(running).result().payload(), "passed");
  EXPECT_EQ(GetJob(waiting).state(), v1::Job::ACCEPTED);
  EXPECT_EQ(gate_->entries, 1);
}

TEST_F(DaemonTest, JobStoppedByAShortenedDrainRunsAgainAfterARestart) {
  const int64_t id = StartWithRunningJob();
  daemon_->CutDrainShort();
  daemon_->Drain();
  daemon_.reset();

  gate_->is_open = true;
  ASSERT_EQ(Start(), absl::OkStatus());
  EXPECT_TRUE(Completes(id));
  EXPECT_EQ(gate_->entries, 2);
}

TEST_F(DaemonTest, StoppingTheMasterEndsOpenAndLaterCallsAsUnavailable) {
  RestartWithoutSlots();
  v1::WatchRequest request;
  request.add_job_ids(Schedule("noop"));
  const auto stub = Stub();
  CallContext call;
  const auto watch = stub->Watch(&call, request);
  v1::WatchResponse response;
  ASSERT_TRUE(watch->Read(&response));

  daemon_->StopMaster();
  while (watch->Read(&response)) {
  }
  EXPECT_EQ(watch->Finish().error_code(), grpc::UNAVAILABLE);
  EXPECT_EQ(ListQueues().error_code(), grpc::UNAVAILABLE);
}

TEST_F(DaemonTest, StopReleasesTheSocketThePortsTheLockAndTheThreads) {
  const int threads = CountOwnThreads();
  {
    const TakenPort rpc;
    const TakenPort metrics;
    settings_.fixed.listen = rpc.address;
    settings_.fixed.metrics_listen = metrics.address;
  }
  ExpectStartsAndRunsAJob();
  EXPECT_GT(CountOwnThreads(), threads);
  daemon_.reset();
  ExpectNothingLeft(threads);
  ExpectStartsAndRunsAJob();
}

TEST_F(DaemonTest, RestartWithoutADrainSeesEveryAcknowledgedJob) {
  ASSERT_EQ(Start(), absl::OkStatus());
  const int64_t finished = Schedule("noop");
  ASSERT_TRUE(Completes(finished));
  RestartWithoutSlots();
  const int64_t waiting = Schedule("noop");
  RestartWithoutSlots();
  EXPECT_EQ(GetJob(finished).state(), v1::Job::COMPLETED);
  EXPECT_EQ(GetJob(waiting).state(), v1::Job::ACCEPTED);
  EXPECT_GT(Schedule("noop"), waiting);
}

}  // namespace
}  // namespace drover
