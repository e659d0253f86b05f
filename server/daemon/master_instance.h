// A master at work on a store: for a process's whole life or, in a replica, for
// one term.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/daemon/key_file.h"
#include "server/feeds/feeds.h"
#include "server/master/master.h"

namespace drover {

// Not thread-safe.
class MasterInstance {
 public:
  static absl::StatusOr<std::unique_ptr<MasterInstance>> Begin(
      std::unique_ptr<Store> store, const Settings& settings,
      KeyFile& key_file);
  // Stops the master, which calls that are still open may keep in memory.
  ~MasterInstance();

  // How many commits have failed in this process, under any master.
  // Thread-safe.
  static int64_t commit_failures();

  const std::shared_ptr<Master>& master() const { return master_; }
  // Apart from Begin, as it makes files and submits jobs on other threads.
  // Neither of these throws.
  void RunFeeds(const Settings& settings);
  void Reconfigure(const Settings& settings);

 private:
  MasterInstance() = default;

  std::shared_ptr<Master> master_;
  std::unique_ptr<feeds::Feeds> feeds_;
};

}  // namespace drover
