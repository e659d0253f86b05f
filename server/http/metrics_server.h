// The HTTP server for /metrics, /healthz and /readyz.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "client/base/host_port.h"
#include "server/metrics/exposition.h"

struct MHD_Daemon;

namespace drover {

class MetricsServer {
 public:
  // These are called on the HTTP server's threads. An error from `health` or
  // `readiness` becomes a 503 response with the error's message.
  struct Sources {
    std::function<MetricsSnapshot()> metrics;
    std::function<absl::Status()> health;
    std::function<absl::Status()> readiness;
  };

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(
      const HostPort& address, Sources sources);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  uint16_t port() const;

 private:
  explicit MetricsServer(Sources sources) : sources_(std::move(sources)) {}

  Sources sources_;
  MHD_Daemon* http_ = nullptr;
};

}  // namespace drover
