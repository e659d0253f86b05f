// The only connection that writes the SQLite store. It runs the commits and the
// checkpoints of the write-ahead log (WAL), and manages the disk space for
// both.
//
// A commit allocates the space that it will need in the database file before it
// goes into the WAL, so a full disk never prevents a checkpoint. A commit that
// finds the disk full takes space from the DiskReserve.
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

// The public const methods are thread-safe. The others are for one thread at a
// time.
class SqliteWriter {
 public:
  // Frees some of the reserve, so that the database can be opened on a full
  // disk. `file` must not be a symbolic link.
  explicit SqliteWriter(std::filesystem::path file);

  // The process's other connections to the file must have been closed.
  ~SqliteWriter();

  // Takes over a connection that is in WAL mode. Call this first.
  absl::Status Start(std::unique_ptr<SqliteConnection> connection);

  // Runs `body` in a transaction. If the disk is full, this rolls back, frees
  // some space and runs `body` again.
  absl::Status Commit(absl::FunctionRef<absl::Status(SqliteConnection&)> body);

  // Checks the files and the disk, retries a failed checkpoint, and shrinks the
  // file by some of its free pages. Returns whether it can shrink further.
  bool Maintain();

  // Shrinks the file like Maintain, but keeps no spare pages. Returns whether
  // it can shrink further.
  bool Compact();

  // Checkpoints the WAL and starts a backup, which takes over `reader`. If
  // older snapshots prevented the checkpoint, this returns null and leaves
  // `reader` with the caller.
  absl::StatusOr<std::shared_ptr<SqliteBackup>> BeginBackup(
      std::unique_ptr<SqliteConnection>& reader);

  // Returns an error if the store's files have been removed, replaced or
  // emptied.
  absl::Status CheckFiles() const;

  // These two return the last published values, and never wait for the disk.
  DiskSpace disk_space() const;
  absl::Status Health() const;

 private:
  void AllocateWalIndex();
  absl::Status AllocateFile();
  // Returns whether the whole WAL has been copied into the database file.
  bool TryCheckpoint(int mode, std::chrono::milliseconds max_wait);
  void CheckpointIfDue();
  void TruncateWal();
  void RefillReserve();
  bool Vacuum(bool leave_spare);
  std::shared_ptr<SqliteBackup> ActiveBackup() const;
  bool IsDiskLow() const;
  bool ShouldTruncateWal() const;
  void PublishStatus();

  const std::filesystem::path file_;
  DiskReserve reserve_;
  // The size that the WAL should stay under. It equals the full reserve, so the
  // amounts that are freed from the reserve are fractions of it too.
  const int64_t wal_limit_;
  // Descriptors of the database file and of the WAL's index. Closing one drops
  // all the process's POSIX locks on that file, so they are closed after `db_`.
  Descriptor fd_;
  Descriptor wal_index_fd_;
  std::unique_ptr<SqliteConnection> db_;
  int64_t page_bytes_ = 0;
  // The size of the WAL's contents, and an upper bound on the size of its file.
  int64_t wal_bytes_ = 0;
  int64_t wal_file_bytes_;
  // Whether a vacuum is waiting for a checkpoint, which is what shrinks the
  // file.
  bool shrink_pending_ = false;
  std::weak_ptr<SqliteBackup> backup_;
  DiskSpace space_;
  // The latest results of CheckFiles, of a checkpoint and of a vacuum. Health
  // reports the first of them that is an error.
  absl::Status files_status_;
  absl::Status checkpoint_status_;
  SteadyTime retry_checkpoint_at_;
  absl::Status vacuum_status_;

  mutable Mutex published_mutex_;
  DiskSpace published_space_ DROVER_GUARDED_BY(published_mutex_);
  absl::Status published_health_ DROVER_GUARDED_BY(published_mutex_);
};

}  // namespace drover
