// Streams backups of the store, one at a time.
#pragma once

#include <memory>
#include <mutex>

#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/executor.h"
#include "server/store/store.h"

namespace drover {

// Thread-safe, and must outlive its streams.
class BackupCalls {
 public:
  BackupCalls(Store& store, Executor& alarms)
      : store_(store), alarms_(alarms) {}

  std::shared_ptr<Stream<v1::BackupResponse>> Start();

  // Ends the one that is under way. Afterwards the store is not touched.
  void Stop();

 private:
  class Transfer;

  Store& store_;
  Executor& alarms_;
  // Its own, as checking a large store takes long.
  Executor backup_thread_{"drover-backup", 1};
  std::mutex mutex_;
  std::weak_ptr<Transfer> latest_;  // Guarded by mutex_.
  bool stopped_ = false;            // Guarded by mutex_.
};

}  // namespace drover
