// A real gRPC server and master inside the test's process, and clients for
// them.
#pragma once

#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "drover/v1/work_manager.grpc.pb.h"
#include "drover/v1/worker_channel.grpc.pb.h"
#include "server/rpc/rpc_server.h"
#include "tests/borrowed_store.h"
#include "tests/store_calls.h"
#include "tests/unit/master/master_fixture.h"

namespace drover {

// How long a test waits for a condition before it fails. It is shorter than the
// calls' deadlines and the streams' 15-second heartbeat, so that neither can
// end a call that a test expects something else to end.
inline constexpr std::chrono::seconds kPatience{14};

// Polls the condition, and returns whether it came to hold in time.
inline bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

inline const absl::Status kOk;

// Matches an absl::Status by its code and a part of its message.
inline testing::Matcher<absl::Status> Fails(grpc::StatusCode code,
                                            const std::string& text = "") {
  return testing::AllOf(
      testing::Property(&absl::Status::code,
                        static_cast<absl::StatusCode>(code)),
      testing::ResultOf(
          [](const absl::Status& status) { return status.ToString(); },
          testing::HasSubstr(text)));
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = "/tmp/drover-rpc-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

// A memory store whose writes can be made to wait.
class PausableStore final : public FakeStore {
 public:
  absl::Status Write(Rows rows) override {
    if (paused_) write_waits_ = true;
    paused_.wait(true);
    return real_->Write(std::move(rows));
  }

  void Pause() { paused_ = true; }
  void Resume() {
    paused_ = false;
    paused_.notify_all();
  }
  bool write_waits() const { return write_waits_; }

 private:
  std::atomic<bool> paused_ = false;
  std::atomic<bool> write_waits_ = false;
};

// An RpcServer on a Unix socket and a loopback port. It has one token for each
// scope, spelled like the scope. It has no master until StartMaster.
struct TestServer {
  TestServer() : TestServer(RpcOptions()) {}
  explicit TestServer(RpcOptions options) {
    [[maybe_unused]] static const bool started = (StartGrpc(), true);
    access->SetTokens({{"read", Scope::kRead},
                       {"submit", Scope::kSubmit},
                       {"worker", Scope::kWorker},
                       {"admin", Scope::kAdmin}});
    options.socket = folder / "socket";
    options.tcp_address = HostPort{"127.0.0.1"};
    options.is_ready = [this] { return ready.load(); };
    rpc = Must(RpcServer::Start(router, options));
  }
  ~TestServer() {
    router.SetDestination(nullptr, nullptr, ShuttingDown());
    if (master != nullptr) {
      store->Resume();
      master->Stop();
    }
    rpc.reset();
  }

  // The master has no worker, so its jobs wait until they are cancelled.
  void StartMaster() {
    store = std::make_unique<PausableStore>();
    master = Must(Master::Start(Borrow(*store), {}, {}));
    router.SetDestination(master);
  }

  // Each open wait or stream holds one reference to the master, beside those of
  // this object and the router.
  bool EventuallyHasOpenCalls(int count) const {
    return Eventually([&] { return master.use_count() == 2 + count; });
  }

  std::string socket_address() const {
    return "unix:" + (folder / "socket").native();
  }
  std::string tcp_address() const {
    return "127.0.0.1:" + std::to_string(rpc->tcp_port());
  }

  const TemporaryFolder folder;
  std::unique_ptr<PausableStore> store;
  std::atomic<bool> ready = true;
  const std::shared_ptr<Access> access = std::make_shared<Access>(std::nullopt);
  CallRouter router{access};
  std::shared_ptr<Master> master;
  std::unique_ptr<RpcServer> rpc;
};

// A request for one job with a payload of the given size.
inline v1::ScheduleRequest OneJob(size_t payload_bytes = 0) {
  v1::ScheduleRequest request;
  v1::Task& task = *request.add_jobs()->mutable_task();
  task.set_name("noop");
  task.set_payload(std::string(payload_bytes, 'p'));
  return request;
}

// A unary call that runs in the background.
struct OpenCall {
  absl::Status Finish() { return FromGrpc(status.get()); }

  std::unique_ptr<grpc::ClientContext> context;
  std::future<grpc::Status> status;
};

struct OpenWatch {
  // Reads to the end of the stream.
  absl::Status Finish() const {
    for (v1::WatchResponse response; stream->Read(&response);) {
    }
    return FromGrpc(stream->Finish());
  }

  std::unique_ptr<grpc::ClientContext> context;
  std::unique_ptr<grpc::ClientReader<v1::WatchResponse>> stream;
};

// A client with a connection of its own.
class TestClient {
 public:
  explicit TestClient(const std::string& address,
                      const std::string& token = "") {
    if (!token.empty()) headers["authorization"] = "Bearer " + token;
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    channel = grpc::CreateCustomChannel(
        address, grpc::InsecureChannelCredentials(), arguments);
    stub = v1::WorkManager::NewStub(channel);
  }

  std::unique_ptr<grpc::ClientContext> Context() const {
    auto context = std::make_unique<grpc::ClientContext>();
    context->set_deadline(std::chrono::system_clock::now() + 2 * kPatience);
    for (const auto& [name, value] : headers) context->AddMetadata(name, value);
    return context;
  }

  template <typename Request, typename Response>
  using Method = grpc::Status (v1::WorkManager::Stub::*)(grpc::ClientContext*,
                                                         const Request&,
                                                         Response*);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method,
                                const Request& request = {}) const {
    Response response;
    const grpc::Status status =
        ((*stub).*method)(Context().get(), request, &response);
    if (!status.ok()) return FromGrpc(status);
    return response;
  }

  template <typename Request, typename Response>
  OpenCall Begin(Method<Request, Response> method,
                 const Request& request) const {
    OpenCall call{.context = Context()};
    call.status =
        std::async(std::launch::async,
                   [this, method, request, context = call.context.get()] {
                     Response response;
                     return ((*stub).*method)(context, request, &response);
                   });
    return call;
  }

  // These two try a call that needs `read` and one that needs `submit`.
  absl::Status TryListJobs() const {
    return Call(&v1::WorkManager::Stub::ListJobs).status();
  }
  absl::Status TrySchedule(
      const v1::ScheduleRequest& request = OneJob()) const {
    return Call(&v1::WorkManager::Stub::Schedule, request).status();
  }

  int64_t ScheduleJob() const {
    return Must(Call(&v1::WorkManager::Stub::Schedule, OneJob())).job_ids(0);
  }

  void CancelJob(int64_t job) const {
    v1::CancelRequest request;
    request.add_job_ids(job);
    Must(Call(&v1::WorkManager::Stub::Cancel, request));
  }

  // The request names the job `times` times, which only makes it larger.
  OpenCall BeginWait(int64_t job, int times = 1) const {
    v1::WaitForAllRequest request;
    request.mutable_job_ids()->Resize(times, job);
    return Begin(&v1::WorkManager::Stub::WaitForAll, request);
  }

  // Watches all jobs. Returns once the first message has come, or the call has
  // failed.
  OpenWatch BeginWatch() const {
    OpenWatch watch{.context = Context()};
    watch.stream = stub->Watch(watch.context.get(), {});
    v1::WatchResponse first;
    watch.stream->Read(&first);
    return watch;
  }

  // Sent with every call.
  std::map<std::string, std::string> headers;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::WorkManager::Stub> stub;
};

// The first message of a worker that runs one "noop" task at a time.
inline v1::WorkerMessage WorkerHello() {
  v1::WorkerMessage message;
  message.mutable_hello()->set_name("test-worker");
  message.mutable_hello()->set_instance("instance");
  message.mutable_offer()->add_tasks("noop");
  message.mutable_credit()->set_running(1);
  return message;
}

// A worker's stream, on which the test writes every message itself.
class TestWorker {
 public:
  explicit TestWorker(const TestClient& client)
      : context_(client.Context()),
        stream_(v1::WorkerChannel::NewStub(client.channel)
                    ->Connect(context_.get())) {}
  ~TestWorker() { context_->TryCancel(); }

  void Send(const v1::WorkerMessage& message) { stream_->Write(message); }
  void SendSequence(uint64_t sequence) {
    v1::WorkerMessage message;
    message.set_sequence(sequence);
    Send(message);
  }

  // Reads until a message is `wanted`. Returns false if the stream ends first.
  bool Receives(const std::function<bool(const v1::MasterMessage&)>& wanted) {
    for (v1::MasterMessage message; stream_->Read(&message);) {
      if (wanted(message)) return true;
    }
    return false;
  }

  // Says hello, and returns whether the master welcomes the worker.
  bool Join() {
    Send(WorkerHello());
    return Receives(&v1::MasterMessage::has_welcome);
  }

  bool IsAssigned(int64_t job) {
    return Receives([job](const v1::MasterMessage& message) {
      return message.assignments_size() == 1 &&
             message.assignments(0).job_id() == job;
    });
  }

  // Reads to the end of the stream.
  absl::Status Finish() {
    Receives([](const v1::MasterMessage&) { return false; });
    return FromGrpc(stream_->Finish());
  }

 private:
  const std::unique_ptr<grpc::ClientContext> context_;
  const std::unique_ptr<
      grpc::ClientReaderWriter<v1::WorkerMessage, v1::MasterMessage>>
      stream_;
};

// Waits until the master has seen its only worker's channel close.
inline bool EventuallyWorkerIsDisconnected(const TestClient& client) {
  return Eventually([&] {
    const auto listed = Must(client.Call(&v1::WorkManager::Stub::ListWorkers));
    return listed.workers_size() == 1 &&
           listed.workers(0).health() == v1::Worker::DISCONNECTED;
  });
}

// A server with a master, and a client on its Unix socket.
class MasterOverGrpc : public testing::Test {
 protected:
  MasterOverGrpc() { server_.StartMaster(); }

  TestClient OverTcp(const std::string& token) const {
    return TestClient(server_.tcp_address(), token);
  }

  TestServer server_;
  const TestClient local_{server_.socket_address()};
};

}  // namespace drover
