// Starts, reloads and stops all the parts of one server: either a master with
// its built-in worker, or a worker alone.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/daemon/data_dir.h"
#include "server/daemon/failover_controller.h"
#include "server/daemon/job_confinement.h"
#include "server/daemon/key_file.h"
#include "server/daemon/master_instance.h"
#include "server/daemon/restarter.h"
#include "server/daemon/secrets.h"
#include "server/daemon/socket_for_jobs.h"
#include "server/daemon/worker_folder.h"
#include "server/http/metrics_server.h"
#include "server/rpc/rpc_server.h"
#include "server/worker/worker.h"

namespace drover {

// Drain, HandOver and CutDrainShort are thread-safe. Reload and StopMaster must
// not overlap with any other call.
class Daemon {
 public:
  // Returns once the daemon is serving. A start that fails has run no job. The
  // umask changes during the call, so other threads must not create files then.
  // `on_drained` is called once, when a drain has ended, and must not block.
  // Without a `restarter`, requests to restart are refused.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(
      const Settings& settings, Handlers handlers,
      std::function<void()> on_drained,
      std::shared_ptr<Restarter> restarter = nullptr);
  // Releases the listeners, the store and the folder's lock first, and stops
  // the worker last, because the worker may have jobs that hang.
  ~Daemon();

  // Applies new settings, or changes nothing if they are invalid. Changes to
  // FixedSettings are only logged.
  absl::Status Reload(const Settings& settings);

  // Stops starting jobs, and blocks while running jobs get their grace period.
  // CutDrainShort ends that period.
  void Drain();
  void CutDrainShort() { worker_->CutDrainShort(); }
  // Whether a drain has begun, here or at a master's request.
  bool IsDraining() const;

  // Prepares for a restart: stops starting jobs, blocks while handlers get
  // their grace period, and leaves commands running. CutDrainShort ends that
  // period.
  void HandOver();

  // Stops the master and closes its store. Blocks for ever if the store hangs.
  // Only StopListening and the destructor may be called afterwards.
  void StopMaster();
  // Sends the last answers, and closes the listeners.
  void StopListening() { rpc_.reset(); }

  // The path of the Unix socket. Only a master has one.
  std::filesystem::path socket() const { return data_dir_->socket(); }

 private:
  Daemon(const Settings& settings, std::shared_ptr<Restarter> restarter)
      : fixed_(settings.fixed),
        fixed_texts_(settings.fixed_texts),
        restarter_(std::move(restarter)) {}

  // Returns LauncherOptions::lock_file.
  std::string ChooseHelpersLock(const Settings& settings);
  absl::Status StartWorker(const Settings& settings, WorkerOptions options);
  absl::Status StartMaster(const Settings& settings);
  // Opens and migrates the store, and starts a master on it. With PostgreSQL it
  // only prepares the database, and FailoverController starts the master.
  absl::Status OpenStore(const Settings& settings, const Keyring& keys);
  // Starts the gRPC and metrics servers.
  absl::Status Listen();
  // The address at which other replicas reach this one.
  std::string AdvertisedAddress() const;
  absl::Status StartMetrics();
  // Returns the function that answers a request to restart. It may outlive the
  // daemon.
  std::function<absl::Status()> RestartHandler() const;
  // Stops being ready and leading, before a drain or a handover.
  void BeginToStop();
  void SetMasters(const std::set<std::string>& masters);

  // The answers to health checks. The gRPC and metrics threads call these.
  absl::Status Health() const;
  absl::Status StoreStatus() const;
  absl::Status Readiness() const;

  const FixedSettings fixed_;
  const std::map<std::string, std::string> fixed_texts_;
  const std::shared_ptr<Restarter> restarter_;
  // Until this is set, other threads may not read instance_ or failover_.
  std::atomic<bool> started_ = false;
  std::atomic<bool> draining_ = false;
  mutable std::atomic<bool> has_joined_ = false;
  // The number of slots in the last settings. ResizeWorker does not change it.
  int configured_slots_ = 0;
  std::set<std::string> masters_;
  // See SchedulerOptions.
  std::string taken_over_instance_;

  // The parts are destroyed from the bottom up, and that order matters.
  WorkerFolder worker_folder_;
  std::unique_ptr<Worker> worker_;
  std::unique_ptr<JobConfinement> confinement_;
  std::shared_ptr<DataDir> data_dir_;
  // Only a master has this.
  std::shared_ptr<SocketForJobs> socket_for_jobs_;
  const std::shared_ptr<Access> access_ =
      std::make_shared<Access>(ScopeNamed(fixed_.tls_client_scope));
  CallRouter call_router_{access_};
  std::shared_ptr<KeyFile> key_file_;
  // A master has failover_ if its store is PostgreSQL, and instance_ otherwise.
  std::unique_ptr<MasterInstance> instance_;
  std::unique_ptr<FailoverController> failover_;
  // Rereads the secret files. On a pool, a hung read cannot delay the exit.
  std::unique_ptr<pool::Pool> refresh_pool_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<MetricsServer> metrics_;
};

}  // namespace drover
