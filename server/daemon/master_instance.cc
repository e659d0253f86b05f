#include "server/daemon/master_instance.h"

#include <atomic>
#include <exception>
#include <random>
#include <system_error>
#include <utility>

#include "server/log/log.h"
#include "client/base/status_macros.h"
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

int64_t Reign::commit_failures() { return failed_commits; }

absl::StatusOr<std::unique_ptr<Reign>> Reign::Begin(
    std::unique_ptr<Store> store, const Settings& settings, KeyFile& key_file) {
  std::unique_ptr<Reign> reign(new Reign);
  reign->store_ = std::move(store);
  const FixedSettings& fixed = settings.fixed;
  const SchedulerOptions options{.lease = fixed.lease,
                                 .router = fixed.router,
                                 .batch_size = fixed.batch_size,
                                 .seed = std::random_device()()};
  Catalog catalog = settings.catalog;
  catalog.keys = key_file.keys();
  try {
    DROVER_ASSIGN_OR_RETURN(
        reign->master_,
        Master::Start(*reign->store_, options, std::move(catalog),
                      HealthOptionsOfProcess()));
    key_file.Supply(reign->master_);
    reign->feeds_ = std::make_unique<feeds::Feeds>(*reign->master_);
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return reign;
}

Reign::~Reign() {
  feeds_.reset();
  if (master_ != nullptr) master_->Stop();
}

void Reign::RunFeeds(const Settings& settings) {
  try {
    feeds_->Configure(settings.feeds);
  } catch (const std::exception& error) {
    Log(LogLevel::kError,
        "cannot start the watched folders and schedules; a reload tries again",
        {{"why", error.what()}});
  }
}

void Reign::Reconfigure(const Settings& settings) {
  master_->Reconfigure(settings.catalog);
  RunFeeds(settings);
}

}  // namespace drover
