#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <functional>
#include <tuple>
#include <utility>

#include "client/base/limits.h"
#include "client/base/sleep.h"
#include "client/base/status_macros.h"
#include "client/connection/connection.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/library_log.h"
#include "server/rpc/work_manager_service.h"
#include "server/rpc/worker_channel_service.h"

namespace drover {
namespace {

// gRPC's limit is above that of a Schedule, so that an oversized Schedule gets
// Drover's own error message.
constexpr int kMaxRequestBytes = 2 * kMaxScheduleBytes;
constexpr int kMinPingIntervalMs = 5'000;
constexpr int kKeepaliveMs = 60'000;
// How long shutdown waits for the last replies to be sent. An idle client that
// stays connected makes it wait this long too.
constexpr std::chrono::milliseconds kShutdownGrace{250};

// gRPC's callback threads sleep for 100 ms after each second without an event,
// which delays a call that arrives just then. This loop prevents that by making
// a health check every 900 ms. It calls `on_each` before each check.
void KeepAwake(const std::stop_token& stop, grpc::Server& server,
               const std::function<void()>& on_each) {
  constexpr std::chrono::milliseconds kPeriod{900};
  const auto stub =
      grpc::health::v1::Health::NewStub(server.InProcessChannel({}));
  while (SleepUntil(std::chrono::steady_clock::now() + kPeriod, stop)) {
    on_each();
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kPeriod);
    grpc::health::v1::HealthCheckResponse answer;
    std::ignore = stub->Check(&context, {}, &answer);
  }
}

// Returns a handler that passes accepted connections to the server being built.
Listener::ConnectionHandler AddAcceptor(
    grpc::ServerBuilder& builder,
    std::shared_ptr<grpc::ServerCredentials> credentials) {
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<Acceptor> acceptor =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::
              FROM_FD,
          std::move(credentials));
  return [acceptor](int listening, int connection) {
    Acceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listening;
    parameters.fd = connection;
    acceptor->HandleNewConnection(&parameters);
  };
}

}  // namespace

void StartGrpc() {
  client::SkipLockOrderChecks();
  RouteLibraryLogs();
  // There is no matching grpc_shutdown, which can take up to ten seconds.
  grpc_init();
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const CallRouter& call_router, const RpcOptions& options) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // Using the health service's descriptor links it in, so that reflection finds
  // it.
  std::ignore = grpc::health::v1::HealthCheckRequest::descriptor();

  std::unique_ptr<RpcServer> server(new RpcServer);
  server->work_manager_ = MakeWorkManagerService(
      call_router, server->times_, options.process, server->restarter_);
  server->worker_channel_ = MakeWorkerChannelService(call_router);
  grpc::ServerBuilder builder;
  builder.RegisterService(server->work_manager_.get());
  builder.RegisterService(server->worker_channel_.get());
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // Keepalive pings in both directions detect peers that vanish during a long
  // call.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
      kMinPingIntervalMs);
  server->tls_ = options.tls;
  server->socket_connections_ = std::make_unique<SocketConnections>(
      AddAcceptor(builder, grpc::InsecureServerCredentials()),
      AddAcceptor(builder, grpc::experimental::LocalServerCredentials(UDS)),
      options.peer_lookup);
  Listener::ConnectionHandler tcp =
      AddAcceptor(builder, options.tls ? options.tls->credentials()
                                       : grpc::InsecureServerCredentials());
  DROVER_ASSIGN_OR_RETURN(server->listener_,
                          Listener::Bind(options.socket, options.tcp_address));
  server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr)
    return absl::UnavailableError("cannot start the gRPC server");
  server->server_->GetHealthCheckService()->SetServingStatus(
      "drover.v1.WorkManager", true);
  server->is_ready_ = options.is_ready;
  server->UpdateHealth();
  server->listener_->Start(std::bind_front(&SocketConnections::Add,
                                           server->socket_connections_.get()),
                           std::move(tcp));
  server->keep_awake_thread_ =
      std::jthread(KeepAwake, std::ref(*server->server_),
                   [self = server.get()] { self->UpdateHealth(); });
  return server;
}

RpcServer::~RpcServer() {
  keep_awake_thread_ = {};
  listener_.reset();
  if (socket_connections_ != nullptr) socket_connections_->Stop();
  restarter_.Stop();
  if (server_ != nullptr)
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

void RpcServer::UpdateHealth() {
  const MutexLock lock(health_mutex_);
  const bool ready = is_ready_();
  if (std::exchange(serving_, ready) != ready)
    server_->GetHealthCheckService()->SetServingStatus(ready);
}

}  // namespace drover
