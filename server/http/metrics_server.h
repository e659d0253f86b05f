// /metrics, /healthz and /readyz over HTTP.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/metrics/exposition.h"

struct MHD_Daemon;

namespace drover {

class MetricsServer {
 public:
  // Called on the server's threads. A probe that is not OK is a 503 with its
  // message.
  struct Sources {
    std::function<MetricsSnapshot()> metrics;
    std::function<absl::Status()> health;
    std::function<absl::Status()> readiness;
  };

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(
      const std::string& address, Sources sources);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  int port() const;

 private:
  explicit MetricsServer(Sources sources) : sources_(std::move(sources)) {}

  Sources sources_;
  MHD_Daemon* http_ = nullptr;
};

}  // namespace drover
