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
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/base/time.h"
#include "server/store/sqlite/backup.h"
#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/disk_reserve.h"

namespace drover {

// For one thread at a time, except where it says otherwise.
class SqliteCommitter {
 public:
  // `file` must not be a link. Frees some of the reserve, for opening the file.
  explicit SqliteCommitter(std::filesystem::path file);
  SqliteCommitter(const SqliteCommitter&) = delete;
  SqliteCommitter& operator=(const SqliteCommitter&) = delete;
  // The process's other connections to the file must have been closed.
  ~SqliteCommitter();

  // Comes first. `writer` is in WAL mode.
  absl::Status Adopt(std::unique_ptr<SqliteConnection> writer);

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
  using Checkpoint = SqliteConnection::Checkpoint;

  absl::Status TryCommit(
      absl::FunctionRef<absl::Status(SqliteConnection&)> body);
  void AllocateIndex();
  absl::Status AllocateFile();
  // Returns whether all of the log has been folded in.
  bool Fold(Checkpoint kind, std::chrono::milliseconds patience);
  void TendLog();
  void EmptyLog();
  void Measure();
  bool Vacuum(bool leave_spare);
  std::shared_ptr<SqliteBackup> BackupUnderWay() const;
  bool IsShortOfRoom() const;
  void Publish();

  const std::filesystem::path file_;
  DiskReserve reserve_;
  // The size that the log should stay under.
  const int64_t log_limit_;
  // Of the file and of the log's index. Closing one drops the process's locks
  // on that file, so they are closed last.
  int descriptor_ = -1;
  int index_descriptor_ = -1;
  std::unique_ptr<SqliteConnection> db_;
  int64_t page_bytes_ = 0;
  // What the log holds, and the most that its file may take.
  int64_t log_bytes_ = 0;
  int64_t log_file_bytes_;
  // The file shrinks only when the log of a vacuum is folded in.
  bool vacuumed_ = false;
  std::weak_ptr<SqliteBackup> backup_;
  DiskSpace room_;
  absl::Status files_;
  absl::Status checkpoint_;
  SteadyTime retry_checkpoint_at_;
  absl::Status vacuum_;

  mutable std::mutex published_mutex_;
  DiskSpace published_room_;       // Guarded by published_mutex_.
  absl::Status published_health_;  // Guarded by published_mutex_.
};

}  // namespace drover
