// droverd's parts, wired together: a master with its own worker, or a worker
// alone.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/daemon/data_dir.h"
#include "server/daemon/failover_controller.h"
#include "server/daemon/key_file.h"
#include "server/daemon/master_instance.h"
#include "server/http/metrics_server.h"
#include "server/rpc/rpc_server.h"
#include "server/worker/worker.h"

namespace drover {

class Daemon {
 public:
  // Call it before the process makes files on other threads: it changes the
  // umask for a while.
  // `on_drained` is as in WorkerOptions.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(
      const Settings& settings, Handlers handlers,
      std::function<void()> on_drained);
  // Gives up the listeners, the store and the lock, and only then turns to what
  // still hangs.
  ~Daemon();

  // All or nothing.
  absl::Status Reload(const Settings& settings);

  // Blocks while running jobs get their grace. CutDrainShort may be called
  // meanwhile.
  void Drain();
  void CutDrainShort() { worker_->CutDrainShort(); }

  // Stops the master and closes its store, which takes for ever if that hangs.
  // Only the destructor may follow.
  void StopMaster();

  // A master's.
  std::filesystem::path socket() const { return data_dir_->socket(); }

 private:
  explicit Daemon(const Settings& settings)
      : fixed_(settings.fixed), fixed_texts_(settings.fixed_texts) {}

  absl::Status StartWorker(const Settings& settings, WorkerOptions options);
  absl::Status StartMaster(const Settings& settings);
  // Migrates the store if need be and, unless it is shared, starts its master.
  absl::Status OpenStore(const Settings& settings, const Keyring& keys);
  absl::Status Listen();
  absl::Status StartRpc();
  std::string AdvertisedAddress() const;
  absl::Status StartMetrics();
  absl::Status CheckMasters(const std::set<std::string>& masters) const;
  void SetMasters(const std::set<std::string>& masters);
  absl::Status Health() const;
  absl::Status StoreStatus() const;
  absl::Status Readiness() const;

  const FixedSettings fixed_;
  const std::map<std::string, std::string> fixed_texts_;
  // Until this is set, other threads may not read instance_ or failover_.
  std::atomic<bool> started_ = false;
  std::atomic<bool> draining_ = false;
  mutable std::atomic<bool> has_joined_ = false;
  // As last configured.
  int configured_slots_ = 0;
  std::set<std::string> masters_;
  std::unique_ptr<Worker> worker_;
  std::shared_ptr<DataDir> data_dir_;
  const std::shared_ptr<Access> access_ =
      std::make_shared<Access>(fixed_.tls_client_scope);
  CallRouter call_router_{access_};
  std::shared_ptr<KeyFile> key_file_;
  // A master has one of these two.
  std::unique_ptr<MasterInstance> instance_;
  std::unique_ptr<FailoverController> failover_;
  std::unique_ptr<pool::Pool> refresh_pool_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<MetricsServer> metrics_;
};

}  // namespace drover
