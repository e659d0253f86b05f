// The one connection that writes the SQLite store: its commits, its
// checkpoints, and the room on the disk that both need.
//
// A commit allocates what it adds to the file before it goes into the log, so
// a full disk never keeps the log from being folded in. A commit that finds the
// disk full takes room from the reserve.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/base/descriptor.h"
#include "client/base/mutex.h"
#include "client/base/time.h"
#include "server/store/sqlite/backup.h"
#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/disk_reserve.h"

namespace drover {

// For one thread at a time, except where it says otherwise.
class SqliteWriter {
 public:
  // `file` must not be a link. Frees some of the reserve, for opening the file.
  explicit SqliteWriter(std::filesystem::path file);

  // The process's other connections to the file must have been closed.
  ~SqliteWriter();

  // Comes first. `connection` is in WAL mode.
  absl::Status Start(std::unique_ptr<SqliteConnection> connection);

  // `body` may be run again, after a try that has been rolled back.
  absl::Status Commit(absl::FunctionRef<absl::Status(SqliteConnection&)> body);

  // Looks at the disk and the files, repeats a checkpoint that has failed, and
  // gives some free pages back. Returns whether there are more to give.
  bool Maintain();

  // Gives some free pages back, leaving none spare. Returns likewise.
  bool Compact();

  // Null if readers of older commits were in the way; `reader` is then kept.
  absl::StatusOr<std::shared_ptr<SqliteBackup>> BeginBackup(
      std::unique_ptr<SqliteConnection>& reader);

  // OK unless the store's files have been removed, replaced or emptied.
  // Thread-safe.
  absl::Status CheckFiles() const;

  // These two are thread-safe, and never wait.
  DiskSpace room() const;
  absl::Status Health() const;

 private:
  using CheckpointMode = SqliteConnection::CheckpointMode;

  absl::Status TryCommit(
      absl::FunctionRef<absl::Status(SqliteConnection&)> body);
  void AllocateWalIndex();
  absl::Status AllocateFile();
  // Returns whether all of the log has been folded in.
  bool TryCheckpoint(CheckpointMode mode, std::chrono::milliseconds max_wait);
  void CheckpointIfDue();
  void TruncateWal();
  void RefillReserve();
  bool Vacuum(bool leave_spare);
  std::shared_ptr<SqliteBackup> ActiveBackup() const;
  bool IsDiskLow() const;
  void PublishStatus();

  const std::filesystem::path file_;
  DiskReserve reserve_;
  // The size that the log should stay under.
  const int64_t wal_limit_;
  // Of the file and of the log's index. Closing one drops the process's locks
  // on that file, so they are closed last.
  Descriptor fd_;
  Descriptor wal_index_fd_;
  std::unique_ptr<SqliteConnection> db_;
  int64_t page_bytes_ = 0;
  // What the log holds, and the most that its file may take.
  int64_t wal_bytes_ = 0;
  int64_t wal_file_bytes_;
  // The file shrinks only when the log of a vacuum is folded in.
  bool vacuumed_ = false;
  std::weak_ptr<SqliteBackup> backup_;
  DiskSpace space_;
  absl::Status files_status_;
  absl::Status checkpoint_status_;
  SteadyTime retry_checkpoint_at_;
  absl::Status vacuum_status_;

  mutable Mutex published_mutex_;
  DiskSpace published_space_ DROVER_GUARDED_BY(published_mutex_);
  absl::Status published_health_ DROVER_GUARDED_BY(published_mutex_);
};

}  // namespace drover
