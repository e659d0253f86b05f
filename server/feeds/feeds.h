// Runs the watched folders and the cron schedules. Each feed is a periodic task
// on a watched pool, and each run of that task is called a round.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "client/base/mutex.h"
#include "drover/pool.h"
#include "server/feeds/options.h"

namespace drover {
class Master;
}

namespace drover::feeds {

// The pool has a slot for each folder, and one more if there are schedules, so
// a folder that hangs delays no other feed. Not thread-safe.
class Feeds {
 public:
  // The master must keep running until this object has been destroyed.
  explicit Feeds(Master& master);
  // Waits for calls to the master to return, but never for a hung folder.
  ~Feeds();

  // Starts, stops and replaces feeds to match `options`. Unchanged feeds keep
  // running. It does not block.
  void Configure(const FeedOptions& options);

 private:
  class StatusTable;

  template <typename Feed, typename Options>
  void Start(const std::string& name, const Options& options);

  Master& master_;
  const std::shared_ptr<StatusTable> statuses_;
  FeedOptions options_;
  std::map<std::string, pool::Future<void>> running_;
  // By feed name. A feed holds its mutex during each round. The mutex outlives
  // the feed, so that a replacement, and the destructor, can wait for the last
  // round.
  std::map<std::string, std::shared_ptr<Mutex>> round_mutexes_;
  pool::Pool pool_;
};

}  // namespace drover::feeds
