#include "server/daemon/master_instance.h"

#include <atomic>
#include <exception>
#include <random>
#include <system_error>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/process/diagnose/diagnosis.h"

namespace drover {
namespace {

std::atomic<int64_t> failed_commits = 0;

HealthOptions HealthOptionsOfProcess() {
  return {
      .describe_thread =
          [](pid_t thread) { return process::DiagnoseThread(thread).summary; },
      .on_failure = [] { ++failed_commits; }};
}

}  // namespace

int64_t MasterInstance::commit_failures() { return failed_commits; }

absl::StatusOr<std::unique_ptr<MasterInstance>> MasterInstance::Begin(
    std::unique_ptr<Store> store, const Settings& settings, KeyFile& key_file) {
  std::unique_ptr<MasterInstance> instance(new MasterInstance);
  const FixedSettings& fixed = settings.fixed;
  const SchedulerOptions options{.lease = fixed.lease,
                                 .router = fixed.router,
                                 .batch_size = fixed.batch_size,
                                 .seed = std::random_device()()};
  Catalog catalog = settings.catalog;
  catalog.keys = key_file.keys();
  try {
    DROVER_ASSIGN_OR_RETURN(
        instance->master_,
        Master::Start(std::move(store), options, std::move(catalog),
                      HealthOptionsOfProcess()));
    key_file.Supply(instance->master_);
    instance->feeds_ = std::make_unique<feeds::Feeds>(*instance->master_);
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return instance;
}

MasterInstance::~MasterInstance() {
  feeds_.reset();
  if (master_ != nullptr) master_->Stop();
}

void MasterInstance::RunFeeds(const Settings& settings) {
  try {
    feeds_->Configure(settings.feeds);
  } catch (const std::exception& error) {
    Log(LogLevel::kError,
        "cannot start the watched folders and schedules; a reload tries again",
        {{"why", error.what()}});
  }
}

void MasterInstance::Reconfigure(const Settings& settings) {
  master_->Reconfigure(settings.catalog);
  RunFeeds(settings);
}

}  // namespace drover
