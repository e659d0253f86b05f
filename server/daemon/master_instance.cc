#include "server/daemon/master_instance.h"

#include <exception>
#include <random>
#include <system_error>
#include <utility>

#include "client/base/status_macros.h"
#include "server/log/log.h"
#include "server/process/diagnose/diagnosis.h"

namespace drover {

absl::StatusOr<std::unique_ptr<MasterInstance>> MasterInstance::Begin(
    std::unique_ptr<Store> store, const Settings& settings, KeyFile& key_file,
    const std::string& taken_over_instance) {
  std::unique_ptr<MasterInstance> instance(new MasterInstance);
  const FixedSettings& fixed = settings.fixed;
  const SchedulerOptions options{.lease = fixed.lease,
                                 .router = fixed.router,
                                 .batch_size = fixed.batch_size,
                                 .taken_over_instance = taken_over_instance,
                                 .seed = std::random_device()()};
  const HealthOptions health{
      .describe_thread =
          [](pid_t thread) {
            return process::DiagnoseThread(thread, {}).summary;
          },
      .on_failure = [] { ++commit_failures_; }};
  Catalog catalog = settings.catalog;
  catalog.keys = key_file.keys();
  try {
    DROVER_ASSIGN_OR_RETURN(
        instance->master_,
        Master::Start(std::move(store), options, std::move(catalog), health));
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
