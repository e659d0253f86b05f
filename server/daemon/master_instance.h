// A running master with its feeds. A single server has one for its whole life.
// A replica has one for as long as it is the leader.
#pragma once

#include <atomic>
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
  // Starts a master on the store, and has `key_file` keep it supplied with
  // keys.
  static absl::StatusOr<std::unique_ptr<MasterInstance>> Begin(
      std::unique_ptr<Store> store, const Settings& settings, KeyFile& key_file,
      const std::string& taken_over_instance = "");
  // Stops the feeds and the master, which closes the store. Open calls may keep
  // the stopped master in memory.
  ~MasterInstance();

  // Returns how many commits have failed in this process, over all instances.
  // Thread-safe.
  static int64_t commit_failures() { return commit_failures_; }

  const std::shared_ptr<Master>& master() const { return master_; }
  // Starts the feeds. This is separate from Begin, because feeds at once create
  // files and submit jobs on other threads. It does not throw.
  void RunFeeds(const Settings& settings);
  // Applies reloaded settings to the master and the feeds. It does not throw.
  void Reconfigure(const Settings& settings);

 private:
  MasterInstance() = default;

  static inline std::atomic<int64_t> commit_failures_ = 0;
  std::shared_ptr<Master> master_;
  std::unique_ptr<feeds::Feeds> feeds_;
};

}  // namespace drover
