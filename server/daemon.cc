#include "server/daemon.h"

#include <sys/stat.h>

#include <algorithm>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "server/host.h"
#include "server/model/propagate.h"
#include "server/rpc/access.h"
#include "server/store/memory_store.h"
#include "server/store/sqlite_store.h"

namespace drover {
namespace {

using std::chrono::milliseconds;

// The watchdog ticks about once a second even when idle.
constexpr Duration kWatchdogPatience = std::chrono::seconds(10);

WorkerConfig WorkerConfigOf(const Settings& settings) {
  return {.allow_commands = settings.catalog.allow_commands,
          .base_env = BaseEnvironment(settings.pass_env),
          .tasks = settings.templates};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(
    const Settings& settings) {
  const FixedSettings& fixed = settings.fixed;
  std::unique_ptr<Daemon> daemon(new Daemon(fixed));
  DROVER_ASSIGN_OR_RETURN(daemon->data_dir_, DataDir::Claim(fixed.data_dir));
  if (fixed.listen) DROVER_RETURN_IF_ERROR(CheckFree(*fixed.listen));
  if (fixed.metrics_listen)
    DROVER_RETURN_IF_ERROR(CheckFree(*fixed.metrics_listen));
  // First, so that commands inherit the umask and the limits that the server
  // was given.
  DROVER_RETURN_IF_ERROR(daemon->StartWorker(settings));
  RaiseDescriptorLimit();
  {
    const absl::Cleanup restore = [given = umask(S_IRWXG | S_IRWXO)] {
      umask(given);
    };
    DROVER_RETURN_IF_ERROR(daemon->StartMaster(settings));
    DROVER_RETURN_IF_ERROR(daemon->StartRpc());
  }
  DROVER_RETURN_IF_ERROR(daemon->StartMetrics());
  // Last, so that a server that fails to start has run nothing.
  daemon->worker_->AddMaster("local", daemon->master_->LocalEndpoint());
  Log(LogLevel::kInfo, "ready",
      {{"version", DROVER_VERSION},
       {"socket", daemon->data_dir_->socket().native()},
       {"slots", settings.slots}});
  return daemon;
}

Daemon::~Daemon() {
  if (master_ != nullptr) master_->Stop();
}

absl::Status Daemon::StartWorker(const Settings& settings) {
  process::LauncherOptions launcher{.lock_file = data_dir_->helpers_lock()};
  launcher.max_idle_helpers =
      std::max<size_t>(launcher.max_idle_helpers, settings.slots);
  WorkerOptions options{
      .name = settings_.name,
      .slots = settings.slots,
      .max_limbo = settings_.max_limbo,
      .kill_grace = std::chrono::ceil<milliseconds>(settings_.kill_grace),
      .config = WorkerConfigOf(settings)};
  DROVER_ASSIGN_OR_RETURN(options.launcher,
                          process::Launcher::Create(std::move(launcher)));
  DROVER_ASSIGN_OR_RETURN(worker_, Worker::Start(std::move(options)));
  return absl::OkStatus();
}

absl::Status Daemon::StartMaster(const Settings& settings) {
  if (settings_.store == StoreKind::kMemory) {
    store_ = MakeMemoryStore();
  } else {
    DROVER_ASSIGN_OR_RETURN(store_, OpenSqliteStore(data_dir_->database()));
  }
  const SchedulerOptions options{.lease = settings_.lease,
                                 .router = settings_.router,
                                 .seed = std::random_device()()};
  DROVER_ASSIGN_OR_RETURN(master_,
                          Master::Start(*store_, options, settings.catalog));
  return absl::OkStatus();
}

absl::Status Daemon::StartRpc() {
  RpcOptions options{.socket = data_dir_->socket()};
  const bool own_token = settings_.token_file.empty();
  const std::filesystem::path token_file =
      own_token ? data_dir_->token() : settings_.token_file;
  if (settings_.listen) {
    options.tcp_address = settings_.listen->ToString();
    DROVER_ASSIGN_OR_RETURN(options.token,
                            LoadToken(token_file, /*create=*/own_token));
  }
  DROVER_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(*master_, options));
  if (settings_.listen) {
    const Address bound{settings_.listen->host,
                        static_cast<uint16_t>(rpc_->tcp_port())};
    Log(LogLevel::kInfo, "listening",
        {{"address", bound.ToString()}, {"token_file", token_file.native()}});
  }
  return absl::OkStatus();
}

absl::Status Daemon::StartMetrics() {
  if (!settings_.metrics_listen) return absl::OkStatus();
  const auto snapshot = [this] {
    return MetricsSnapshot{DROVER_VERSION, worker_->Status(),
                           master_->Statistics(),
                           rpc_->call_times().Snapshot()};
  };
  DROVER_ASSIGN_OR_RETURN(
      metrics_,
      MetricsServer::Start(settings_.metrics_listen->ToString(),
                           {.metrics = snapshot,
                            .health = [this] { return Health(); },
                            .readiness = [this] { return Readiness(); }}));
  const Address bound{settings_.metrics_listen->host,
                      static_cast<uint16_t>(metrics_->port())};
  Log(LogLevel::kInfo, "serving metrics", {{"address", bound.ToString()}});
  return absl::OkStatus();
}

absl::Status Daemon::Health() const {
  const Duration silence =
      Instant::Now().wall - FromProto(worker_->Status().watchdog_tick_time());
  if (silence < kWatchdogPatience || draining_) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the watchdog has not ticked for ",
                                             FormatDuration(silence)));
}

absl::Status Daemon::Readiness() const {
  return draining_ ? ShuttingDown() : master_->Health();
}

absl::Status Daemon::Reload(const Settings& settings) {
  DROVER_RETURN_IF_ERROR(worker_->Reconfigure(WorkerConfigOf(settings)));
  master_->Reconfigure(settings.catalog);
  if (settings.fixed != settings_) {
    Log(LogLevel::kWarn,
        "some changed settings need a restart, and keep their old values");
  }
  return worker_->Resize(settings.slots);
}

void Daemon::Drain() {
  draining_ = true;
  rpc_->ReportNotServing();
  Log(LogLevel::kInfo, "draining",
      {{"grace", FormatDuration(settings_.drain_grace)}});
  if (!worker_->Drain(std::chrono::ceil<milliseconds>(settings_.drain_grace))) {
    Log(LogLevel::kWarn,
        "the drain was not recorded; the next start will count it as a crash");
  }
}

}  // namespace drover
