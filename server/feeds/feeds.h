// JobRunTimes the watched folders and the cron schedules, on a watched pool.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "drover/pool.h"
#include "server/feeds/options.h"

namespace drover {
class Master;
}

namespace drover::feeds {

// Each feed is a periodic task with a slot to itself if it needs one, so one
// that hangs holds up no other. Not thread-safe.
class Feeds {
 public:
  // The master must not be stopped before this has been destroyed.
  explicit Feeds(Master& master);
  // Waits for calls to the master, but never for a folder.
  ~Feeds();

  // Starts, stops and replaces feeds; those that are the same go on. It does
  // not block.
  void Configure(const FeedOptions& options);

 private:
  class StatusTable;

  template <typename Feed, typename Options>
  void Start(const std::string& name, const Options& options);

  Master& master_;
  const std::shared_ptr<StatusTable> statuses_;
  FeedOptions options_;
  std::map<std::string, pool::Future<void>> running_;
  // Each is held through a round. It outlasts a feed that is told to stop, so
  // that the one which replaces it, and the destructor, can wait for it.
  std::map<std::string, std::shared_ptr<std::mutex>> round_mutexes_;
  pool::Pool pool_;
};

}  // namespace drover::feeds
