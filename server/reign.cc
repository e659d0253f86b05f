#include "server/reign.h"

#include <random>
#include <system_error>
#include <utility>

#include "server/model/propagate.h"

namespace drover {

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
        Master::Start(*reign->store_, options, std::move(catalog)));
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
  feeds_->Configure(settings.feeds);
}

void Reign::Reconfigure(const Settings& settings) {
  master_->Reconfigure(settings.catalog);
  RunFeeds(settings);
}

}  // namespace drover
