// The part of Daemon that serves gRPC and metrics, and answers health checks.

#include <chrono>

#include "absl/strings/str_cat.h"
#include "client/base/starting.h"
#include "client/base/status_macros.h"
#include "server/config/host.h"
#include "server/daemon/daemon.h"
#include "server/model/random.h"

namespace drover {
namespace {

// The worker's watchdog ticks about once a second, even when idle. A silence
// this long fails the health check.
constexpr Duration kMaxWatchdogSilence = std::chrono::seconds(10);
constexpr size_t kTokenBytes = 32;

}  // namespace

std::string Daemon::AdvertisedAddress() const {
  if (!fixed_.advertise.empty()) return fixed_.advertise;
  if (!fixed_.listen) return "unix:" + socket().native();
  const std::string& host = fixed_.listen->host;
  return HostPort{host == "0.0.0.0" || host == "::" ? HostName() : host,
                  rpc_->tcp_port()}
      .ToString();
}

absl::Status Daemon::Listen() {
  const Credentials& own = fixed_.credentials;
  RpcOptions options{
      .socket = data_dir_->socket(),
      .tcp_address = fixed_.listen,
      .is_ready = [this] { return Readiness().ok(); },
      .process = {.version = DROVER_VERSION, .restart = RestartHandler()}};
  if (fixed_.listen && restarter_ != nullptr)
    options.tcp_address =
        restarter_->AddressFor(Restarter::Port::kGrpc, *fixed_.listen);
  TokenFiles files;
  for (const auto& [scope, file] : fixed_.token_files)
    files[*ScopeNamed(scope)] = file;
  files[Scope::kAdmin] =
      own.token_file.empty() ? data_dir_->token() : own.token_file;
  if (fixed_.listen) {
    if (own.token_file.empty()) {
      const std::string token = RandomHex(kTokenBytes) + "\n";
      DROVER_RETURN_IF_ERROR(
          EnsureSecretFile(data_dir_->token(), token).status());
    }
    if (!own.tls_cert.empty()) {
      DROVER_ASSIGN_OR_RETURN(
          options.tls,
          ServerTls::Load({own.tls_cert, own.tls_key, fixed_.tls_client_ca}));
    }
    DROVER_RETURN_IF_ERROR(
        WatchSecretFiles(*refresh_pool_, files, access_, options.tls));
  }
  DROVER_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(call_router_, options));
  socket_for_jobs_->Refresh();
  refresh_pool_->Submit([socket = socket_for_jobs_] { socket->Refresh(); },
                        {.repeat_after = kRefreshPeriod});
  if (fixed_.listen) {
    const HostPort bound{fixed_.listen->host, rpc_->tcp_port()};
    if (restarter_ != nullptr)
      restarter_->NoteBound(Restarter::Port::kGrpc, bound.port);
    Log(LogLevel::kInfo, "listening",
        {{"address", bound.ToString()},
         {"tls", own.tls_cert.empty() ? "off" : "on"},
         {"token_file", files[Scope::kAdmin].native()}});
  }
  return StartMetrics();
}

absl::Status Daemon::StartMetrics() {
  if (!fixed_.metrics_listen) return absl::OkStatus();
  const auto snapshot = [this] {
    MetricsSnapshot taken{DROVER_VERSION, worker_->Status()};
    if (fixed_.role == Role::kWorker) {
      taken.masters = worker_->CountMasters();
      return taken;
    }
    if (const auto master = call_router_.master()) {
      taken.master = master->Statistics();
      const auto status = master->Status();
      taken.store_full = status.ok() && !status->refusal().empty();
    }
    taken.store_healthy = StoreStatus().ok();
    taken.commit_failures = MasterInstance::commit_failures();
    taken.call_times = rpc_->call_times().Snapshot();
    return taken;
  };
  HostPort address = *fixed_.metrics_listen;
  if (restarter_ != nullptr)
    address = restarter_->AddressFor(Restarter::Port::kMetrics, address);
  DROVER_ASSIGN_OR_RETURN(
      metrics_, MetricsServer::Start(
                    address, {.metrics = snapshot,
                              .health = [this] { return Health(); },
                              .readiness = [this] { return Readiness(); }}));
  address.port = metrics_->port();
  if (restarter_ != nullptr)
    restarter_->NoteBound(Restarter::Port::kMetrics, address.port);
  Log(LogLevel::kInfo, "serving metrics", {{"address", address.ToString()}});
  return absl::OkStatus();
}

absl::Status Daemon::Health() const {
  const Duration silence =
      Instant::Now().wall - FromProto(worker_->Status().watchdog_tick_time());
  if (silence < kMaxWatchdogSilence || draining_) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the watchdog has not ticked for ",
                                             FormatDuration(silence)));
}

absl::Status Daemon::StoreStatus() const {
  if (const auto master = call_router_.master()) return master->Health();
  return started_ && failover_ != nullptr ? failover_->Health()
                                          : absl::OkStatus();
}

absl::Status Daemon::Readiness() const {
  if (IsDraining()) return ShuttingDown();
  if (fixed_.role == Role::kMaster) {
    if (!started_ && call_router_.master() == nullptr)
      return absl::UnavailableError(client::kServerIsStarting);
    // A damaged store that can still commit is no reason to turn clients away.
    const absl::Status store = StoreStatus();
    return absl::IsDataLoss(store) ? absl::OkStatus() : store;
  }
  // A worker stays ready once it has joined a master. So a broken worker halts
  // a rolling upgrade, but a master's outage does not make workers unready.
  if (worker_->CountMasters().connected > 0) has_joined_ = true;
  if (has_joined_) return absl::OkStatus();
  return absl::UnavailableError("the worker has not yet joined a master");
}

}  // namespace drover
