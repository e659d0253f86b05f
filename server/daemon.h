// droverd's parts, wired together.
#pragma once

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "server/data_dir.h"
#include "server/master/master.h"
#include "server/metrics/metrics_server.h"
#include "server/rpc/rpc_server.h"
#include "server/settings.h"
#include "server/worker/worker.h"

namespace drover {

class Daemon {
 public:
  // Call it before the process makes files on other threads: it changes the
  // umask for a while.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(
      const Settings& settings);
  // Gives up the listeners, the store and the lock, and only then turns to what
  // still hangs.
  ~Daemon();

  // All or nothing.
  absl::Status Reload(const Settings& settings);

  // Blocks while running jobs get their grace. CutDrainShort may be called
  // meanwhile.
  void Drain();
  void CutDrainShort() { worker_->CutDrainShort(); }

 private:
  explicit Daemon(FixedSettings settings) : settings_(std::move(settings)) {}

  absl::Status StartWorker(const Settings& settings);
  absl::Status StartMaster(const Settings& settings);
  absl::Status StartRpc();
  absl::Status StartMetrics();
  absl::Status Health() const;
  absl::Status Readiness() const;

  const FixedSettings settings_;
  std::atomic<bool> draining_ = false;
  std::unique_ptr<Worker> worker_;
  std::unique_ptr<DataDir> data_dir_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Master> master_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<MetricsServer> metrics_;
};

}  // namespace drover
