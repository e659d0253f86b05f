#include "server/daemon/daemon.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <iterator>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/base/status_macros.h"
#include "client/connection/connection.h"
#include "server/config/gpus.h"
#include "server/config/host.h"
#include "server/daemon/port_check.h"
#include "server/rpc/dialer.h"
#include "server/store/memory/memory_store.h"
#include "server/store/postgres/postgres_store.h"
#include "server/store/sqlite/sqlite_store.h"

// jemalloc's control function. It is null if jemalloc is not linked.
extern "C" [[gnu::weak]] int mallctl(const char* name, void* old_value,
                                     size_t* old_size, void* value,
                                     size_t size);

namespace drover {
namespace {

using std::chrono::milliseconds;

// If opening the store takes longer than this, the server listens meanwhile.
// After `droverd &`, the CLI waits twice this long for the socket.
constexpr Duration kListenEarlyAfter = milliseconds(500);

// Each running command takes up to three descriptors, and each client takes
// one.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Gives jemalloc a thread that returns freed memory to the system. Without that
// thread, an idle server would keep the memory.
void ReturnIdleMemory() {
  if (mallctl == nullptr) return;
  size_t threads = 1;
  mallctl("max_background_threads", nullptr, nullptr, &threads, sizeof threads);
  bool on = true;
  mallctl("background_thread", nullptr, nullptr, &on, sizeof on);
}

absl::StatusOr<WorkerConfig> WorkerConfigOf(const Settings& settings) {
  DROVER_ASSIGN_OR_RETURN(auto gpus, AvailableGpus(settings.gpus));
  return WorkerConfig{
      .allow_commands = settings.catalog.allow_commands,
      .base_env = BaseEnvironment(settings.pass_env),
      .tasks = settings.templates,
      .labels = settings.labels,
      .memory_bytes = settings.memory_bytes.value_or(AvailableMemory()),
      .gpus = std::move(gpus)};
}

// A master and a worker may share one configuration file, so a worker accepts
// the master's settings. They have no effect on a worker, hence the warning.
void WarnOfMasterOnlySettings(const Settings& settings) {
  const Catalog& catalog = settings.catalog;
  const bool has_rules =
      catalog.defaults != PolicyChoices() || !catalog.queues.empty() ||
      !catalog.resources.empty() || !settings.feeds.folders.empty() ||
      !settings.feeds.crons.empty() ||
      std::ranges::any_of(catalog.tasks, [](const auto& entry) {
        const TaskRules& rules = entry.second;
        return rules.choices != PolicyChoices() || !rules.queue.empty() ||
               !rules.resources.empty();
      });
  if (!has_rules) return;
  Log(LogLevel::kWarn,
      "policies, queues, resources and feeds count only in a master's "
      "configuration");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(
    const Settings& settings, Handlers handlers,
    std::function<void()> on_drained, std::shared_ptr<Restarter> restarter) {
  const FixedSettings& fixed = settings.fixed;
  std::unique_ptr<Daemon> daemon(new Daemon(settings, std::move(restarter)));
  if (!fixed.data_dir.empty()) {
    DROVER_ASSIGN_OR_RETURN(daemon->data_dir_,
                            DataDir::Acquire(fixed.data_dir));
  }
  if (fixed.listen) DROVER_RETURN_IF_ERROR(CheckPortIsFree(*fixed.listen));
  if (fixed.metrics_listen)
    DROVER_RETURN_IF_ERROR(CheckPortIsFree(*fixed.metrics_listen));
  // The worker starts first, so that commands inherit the original umask and
  // limit on open files.
  DROVER_RETURN_IF_ERROR(daemon->StartWorker(
      settings,
      {.handlers = std::move(handlers), .on_drained = std::move(on_drained)}));
  RaiseDescriptorLimit();
  daemon->taken_over_instance_ = daemon->worker_->TakeOverCommands()["local"];
  ReturnIdleMemory();
  StartGrpc();
  if (fixed.role == Role::kWorker) {
    DROVER_RETURN_IF_ERROR(CheckMasters(settings.masters, fixed.credentials));
    DROVER_RETURN_IF_ERROR(daemon->StartMetrics());
    WarnOfMasterOnlySettings(settings);
    daemon->SetMasters(settings.masters);
    daemon->worker_->KillUnclaimedCommands();
    Log(LogLevel::kInfo, "ready",
        {{"version", DROVER_VERSION},
         {"worker", fixed.name},
         {"slots", settings.slots}});
    return daemon;
  }
  {
    // The files that the master creates are private to this user.
    const absl::Cleanup restore = [given = umask(S_IRWXG | S_IRWXO)] {
      umask(given);
    };
    DROVER_RETURN_IF_ERROR(daemon->StartMaster(settings));
  }
  // The worker connects last, so that a server that fails to start has run no
  // job. In a replica the worker outlives changes of leader, so it connects
  // through the socket and holds a lease, like a remote worker.
  const std::string socket = daemon->socket();
  if (const auto& instance = daemon->instance_) {
    daemon->worker_->AddMaster("local", instance->master()->LocalEndpoint());
    instance->RunFeeds(settings);
  } else {
    daemon->worker_->AddMaster(
        "local", MakeDialer(*client::Address::Parse("unix:" + socket), {}));
  }
  daemon->worker_->KillUnclaimedCommands();
  Log(LogLevel::kInfo, "ready",
      {{"version", DROVER_VERSION},
       {"socket", socket},
       {"slots", settings.slots}});
  return daemon;
}

Daemon::~Daemon() { StopMaster(); }

void Daemon::StopMaster() {
  // First stop the threads that query the master for metrics and health.
  metrics_.reset();
  if (rpc_ != nullptr) rpc_->StopUpdatingHealth();
  failover_.reset();
  call_router_.SetDestination(nullptr, nullptr, ShuttingDown());
  instance_.reset();
}

std::string Daemon::ChooseHelpersLock(const Settings& settings) {
  if (data_dir_ != nullptr) return data_dir_->helpers_lock();
  auto folder = AcquireWorkerFolder(settings);
  if (!folder.ok()) {
    Log(LogLevel::kWarn,
        "commands will not outlive this process; give the worker a --data-dir",
        {{"why", std::string(folder.status().message())}});
    return "";
  }
  worker_folder_ = *std::move(folder);
  DescribeOwner(worker_folder_, settings);
  return worker_folder_.path / "lock";
}

absl::Status Daemon::StartWorker(const Settings& settings,
                                 WorkerOptions options) {
  process::LauncherOptions launcher;
  launcher.lock_file = ChooseHelpersLock(settings);
  launcher.max_idle_helpers =
      std::max<size_t>(launcher.max_idle_helpers, settings.slots);
  options.name = fixed_.name;
  options.is_built_in = fixed_.role == Role::kMaster;
  options.slots = configured_slots_ = settings.slots;
  // A store in memory forgets its jobs, so nobody would take them over.
  if (fixed_.store != StoreKind::kMemory)
    options.wait_for_takeover = std::chrono::ceil<milliseconds>(fixed_.lease);
  options.max_limbo = fixed_.max_limbo;
  options.kill_grace = std::chrono::ceil<milliseconds>(fixed_.kill_grace);
  options.leftover_limit =
      std::chrono::ceil<milliseconds>(fixed_.leftover_limit);
  options.restart = RestartHandler();
  if (options.is_built_in) options.server_address = "unix:" + socket().native();
  DROVER_ASSIGN_OR_RETURN(options.config, WorkerConfigOf(settings));
  DROVER_ASSIGN_OR_RETURN(options.launcher,
                          process::Launcher::Create(launcher));
  confinement_ = std::make_unique<JobConfinement>(options.launcher, settings);
  DROVER_ASSIGN_OR_RETURN(options.config.rights,
                          confinement_->RightsFor(settings));
  if (fixed_.role == Role::kMaster) {
    socket_for_jobs_ = std::make_shared<SocketForJobs>(socket());
    socket_for_jobs_->SetUser(options.config.rights);
  }
  DROVER_ASSIGN_OR_RETURN(worker_, Worker::Start(std::move(options)));
  return absl::OkStatus();
}

absl::Status Daemon::StartMaster(const Settings& settings) {
  DROVER_ASSIGN_OR_RETURN(key_file_, KeyFile::Open(fixed_, *data_dir_));
  // The keys are read before the store opens, because a migration encrypts with
  // them.
  const Keyring keys = key_file_->keys();
  // The pool ticks slowly, so only a far later tick means that it was
  // suspended.
  refresh_pool_ = std::make_unique<pool::Pool>(pool::Options{
      .tick = kRefreshPeriod, .suspension_after = 2 * kRefreshPeriod});
  refresh_pool_->Submit([file = key_file_] { file->Refresh(); },
                        {.repeat_after = kRefreshPeriod});
  // The error is ignored because the listener reports a missing folder.
  refresh_pool_->Submit(
      [folder = std::weak_ptr(data_dir_)] {
        if (const auto held = folder.lock())
          held->RelockIfRemoved().IgnoreError();
      },
      {.repeat_after = kRefreshPeriod});

  // Normally the server listens only once the store is open. If that is slow,
  // another thread listens early and tells callers that the server is starting.
  std::future<absl::Status> listening_early;
  {
    // Destroying the promise at the end of this scope wakes that thread.
    std::promise<void> opening;
    listening_early =
        std::async(std::launch::async, [this, opened = opening.get_future()] {
          if (opened.wait_for(kListenEarlyAfter) == std::future_status::ready)
            return absl::OkStatus();
          Log(LogLevel::kInfo, "starting: the store is still being opened");
          return Listen();
        });
    DROVER_RETURN_IF_ERROR(OpenStore(settings, keys));
  }
  DROVER_RETURN_IF_ERROR(listening_early.get());
  if (instance_ != nullptr) call_router_.SetDestination(instance_->master());
  if (rpc_ == nullptr) DROVER_RETURN_IF_ERROR(Listen());
  if (instance_ == nullptr) {
    failover_ = std::make_unique<FailoverController>(
        settings, AdvertisedAddress(), *access_, call_router_, *key_file_);
  }
  started_ = true;
  rpc_->UpdateHealth();
  return absl::OkStatus();
}

absl::Status Daemon::OpenStore(const Settings& settings, const Keyring& keys) {
  if (fixed_.store == StoreKind::kPostgres)
    return postgres::Prepare(PostgresTargetOf(fixed_), keys);
  if (fixed_.store == StoreKind::kSqlite)
    DROVER_RETURN_IF_ERROR(data_dir_->CheckNotCopied());
  DROVER_ASSIGN_OR_RETURN(auto store,
                          fixed_.store == StoreKind::kMemory
                              ? MakeMemoryStore()
                              : OpenSqliteStore(data_dir_->database(), keys));
  DROVER_ASSIGN_OR_RETURN(
      instance_, MasterInstance::Begin(std::move(store), settings, *key_file_,
                                       taken_over_instance_));
  return absl::OkStatus();
}

std::function<absl::Status()> Daemon::RestartHandler() const {
  return [restarter = restarter_] {
    if (restarter != nullptr) return restarter->Request();
    return absl::FailedPreconditionError(
        "cannot restart: it is embedded in another program");
  };
}

void Daemon::SetMasters(const std::set<std::string>& masters) {
  for (const std::string& master : masters_) {
    if (!masters.contains(master)) worker_->RemoveMaster(master);
  }
  for (const std::string& master : masters) {
    if (masters_.contains(master)) continue;
    worker_->AddMaster(master,
                       MakeDialer(*client::Address::Parse(master),
                                  client::WithEnvironment(fixed_.credentials)));
  }
  masters_ = masters;
}

absl::Status Daemon::Reload(const Settings& settings) {
  DROVER_RETURN_IF_ERROR(CheckMasters(settings.masters, fixed_.credentials));
  DROVER_ASSIGN_OR_RETURN(WorkerConfig config, WorkerConfigOf(settings));
  DROVER_ASSIGN_OR_RETURN(config.rights, confinement_->RightsFor(settings));
  DROVER_RETURN_IF_ERROR(worker_->Reconfigure(config));
  if (socket_for_jobs_ != nullptr) {
    socket_for_jobs_->SetUser(config.rights);
    socket_for_jobs_->Refresh();
  }
  if (instance_ != nullptr) instance_->Reconfigure(settings);
  if (failover_ != nullptr) failover_->Reconfigure(settings);
  if (fixed_.role == Role::kWorker) WarnOfMasterOnlySettings(settings);
  SetMasters(settings.masters);
  if (worker_folder_.lock.valid()) DescribeOwner(worker_folder_, settings);
  if (settings.fixed != fixed_) {
    std::map<std::string, std::string> changed;
    std::ranges::set_symmetric_difference(
        fixed_texts_, settings.fixed_texts,
        std::inserter(changed, changed.end()));
    const auto append_key = [](std::string* out, const auto& entry) {
      *out += entry.first;
    };
    Log(LogLevel::kWarn,
        "some changed settings need a restart, and keep their old values",
        {{"keys", absl::StrJoin(changed, ", ", append_key)}});
  }
  // Resize only if the setting has changed, so that a reload does not undo a
  // ResizeWorker call.
  if (std::exchange(configured_slots_, settings.slots) == settings.slots)
    return absl::OkStatus();
  return worker_->Resize(settings.slots);
}

bool Daemon::IsDraining() const {
  return draining_ || worker_->Status().health() == v1::Worker::DRAINING;
}

void Daemon::BeginToStop() {
  draining_ = true;
  if (rpc_ != nullptr) rpc_->UpdateHealth();
  if (failover_ != nullptr) failover_->YieldLead();
  if (instance_ != nullptr) instance_->master()->PrepareToStop();
}

void Daemon::HandOver() {
  BeginToStop();
  Log(LogLevel::kInfo, "restarting");
  worker_->HandOver(std::chrono::ceil<milliseconds>(fixed_.drain_grace));
}

void Daemon::Drain() {
  worker_->NoteStopSignal();
  BeginToStop();
  Log(LogLevel::kInfo, "draining",
      {{"grace", FormatDuration(fixed_.drain_grace)}});
  if (!worker_->Drain(std::chrono::ceil<milliseconds>(fixed_.drain_grace))) {
    Log(LogLevel::kWarn,
        "a master has not recorded the drain, and will count it as a crash");
  }
}

}  // namespace drover
