// The Backup call, which streams a copy of the store to a client.
#pragma once

#include <memory>

#include "client/base/mutex.h"
#include "drover/v1/work_manager.pb.h"
#include "server/master/core/call.h"
#include "server/master/core/core_context.h"

namespace drover {

// Runs one backup at a time. It is thread-safe, and must outlive its streams.
class BackupCalls {
 public:
  explicit BackupCalls(CoreContext& context) : context_(context) {}

  // The stream fails with ABORTED if another backup is under way.
  std::shared_ptr<Stream<v1::BackupResponse>> Start();

  // Ends any backup that is under way. Afterwards the store is not used.
  void Stop();

 private:
  class Transfer;

  CoreContext& context_;
  // Backups have their own thread, because checking a large store takes long.
  Executor backup_thread_{"drover-backup", 1};
  Mutex mutex_;
  std::weak_ptr<Transfer> latest_ DROVER_GUARDED_BY(mutex_);
  bool stopped_ DROVER_GUARDED_BY(mutex_) = false;
};

}  // namespace drover
