// A master's gRPC listeners, with health and reflection.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/rpc/call_router.h"
#include "server/rpc/call_times.h"
#include "server/rpc/listener.h"
#include "server/rpc/tls.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace drover {

struct RpcOptions {
  // Absolute. A socket that is there already is replaced.
  std::filesystem::path socket;
  // HOST:PORT, or empty for none.
  std::string tcp_address;
  // Null for plaintext.
  std::shared_ptr<ServerTls> tls;
  // Whether the health service is to answer SERVING. It is asked about once a
  // second, and must not block.
  std::function<bool()> is_ready;
};

// Readies gRPC for this process, and makes its messages part of the log.
void StartGrpc();

class RpcServer {
 public:
  // `call_router` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const CallRouter& call_router, const RpcOptions& options);
  // Stop the master first: calls that are still open get a moment, and are then
  // cancelled.
  ~RpcServer();

  // Asks `is_ready` now. Calls are served whatever it says.
  void UpdateHealth();
  // Afterwards `is_ready` is asked only by UpdateHealth.
  void StopUpdatingHealth() { keep_awake_thread_ = {}; }

  int tcp_port() const { return listener_->tcp_port(); }
  const CallTimes& call_times() const { return times_; }

 private:
  RpcServer();

  std::shared_ptr<ServerTls> tls_;
  std::function<bool()> is_ready_;
  std::mutex health_mutex_;
  std::optional<bool> serving_;  // Guarded by health_mutex_.
  CallTimes times_;
  std::unique_ptr<grpc::Service> work_manager_;
  std::unique_ptr<grpc::Service> worker_channel_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
  std::jthread keep_awake_thread_;
};

}  // namespace drover
