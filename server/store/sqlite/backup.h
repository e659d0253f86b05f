// A backup of the SQLite store that needs no disk space for a second copy.
//
// Once a checkpoint has copied the whole write-ahead log (WAL) into the
// database file, that file alone is the store. A read transaction that begins
// then keeps later commits in the WAL, so the file stays unchanged while it is
// read.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "client/base/mutex.h"
#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

class SqliteBackup final : public Backup {
 public:
  // Takes over the connection and begins its read transaction. The whole WAL
  // must have been checkpointed, and nothing may write during this call.
  absl::Status Begin(std::unique_ptr<SqliteConnection> connection);

  int64_t bytes() const override { return bytes_; }
  JobId last_job() const override { return last_job_; }
  absl::Status Check() override;
  absl::StatusOr<std::string> NextPiece() override;
  void Abandon() override;

  // Returns whether the backup's transaction is still open, and so prevents
  // checkpoints. It is thread-safe.
  bool holds_file() const { return holds_file_; }

 private:
  // If the backup has been abandoned, ends its transaction and returns ABORTED.
  absl::Status CheckNotAbandoned() DROVER_REQUIRES(mutex_);

  // These three are set by Begin, before the backup is shared.
  std::unique_ptr<SqliteConnection> db_;
  int64_t bytes_ = 0;
  JobId last_job_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> holds_file_ = true;
  // This also guards every use of `db_` except Interrupt.
  Mutex mutex_;
  int64_t offset_ DROVER_GUARDED_BY(mutex_) = 0;
};

// Returns whether the file is a backup, or another copy that was made for use
// without a WAL. It reads only the header, so it does not touch a WAL that lies
// beside the file.
absl::StatusOr<bool> IsStandalone(SqliteConnection& connection);

}  // namespace drover
