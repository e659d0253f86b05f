// The gRPC server: it serves WorkManager, WorkerChannel, health and reflection
// on a Unix socket and, optionally, on TCP.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "absl/status/statusor.h"
#include "client/base/host_port.h"
#include "client/base/mutex.h"
#include "server/master/core/executor.h"
#include "server/rpc/call_router.h"
#include "server/rpc/call_times.h"
#include "server/rpc/listener.h"
#include "server/rpc/server_process.h"
#include "server/rpc/socket_connections.h"
#include "server/rpc/tls.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace drover {

struct RpcOptions {
  // An absolute path. An existing socket there is replaced.
  std::filesystem::path socket;
  std::optional<HostPort> tcp_address;
  // TLS for the TCP address, or null for plaintext.
  std::shared_ptr<ServerTls> tls;
  // Returns whether the health service should answer SERVING. It is called
  // about once a second, and must not block.
  std::function<bool()> is_ready;
  ServerProcess process;
  PeerLookup peer_lookup;
};

// Initializes gRPC for this process, and sends gRPC's messages to Drover's log.
void StartGrpc();

class RpcServer {
 public:
  // `call_router` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const CallRouter& call_router, const RpcOptions& options);
  // Gives open calls 250 ms to finish and then cancels them. Stop the master
  // first, so that they end with its error.
  ~RpcServer();

  // Updates the health service from `is_ready` now. Other calls are served
  // whatever the health is.
  void UpdateHealth();
  // Stops the periodic updates. Afterwards only UpdateHealth calls `is_ready`.
  void StopUpdatingHealth() { keep_awake_thread_ = {}; }

  uint16_t tcp_port() const { return listener_->tcp_port(); }
  const CallTimes& call_times() const { return times_; }

 private:
  RpcServer() = default;

  std::shared_ptr<ServerTls> tls_;
  std::function<bool()> is_ready_;
  Mutex health_mutex_;
  std::optional<bool> serving_ DROVER_GUARDED_BY(health_mutex_);
  CallTimes times_;
  Executor restarter_{"drover-restart", /*threads=*/1};
  std::unique_ptr<grpc::Service> work_manager_;
  std::unique_ptr<grpc::Service> worker_channel_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<SocketConnections> socket_connections_;
  std::unique_ptr<Listener> listener_;
  // Updates the health service, and keeps gRPC's threads from sleeping.
  std::jthread keep_awake_thread_;
};

}  // namespace drover
