// A backup of the SQLite store that needs no room for a second copy.
//
// Once the log has been folded into the file, the file alone is the store. A
// transaction that begins then keeps it so: later commits stay in the log, and
// the file can be read at leisure.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "server/store/sqlite/connection.h"
#include "server/store/store.h"

namespace drover {

class SqliteBackup final : public Backup {
 public:
  // The log must be wholly folded in, and nothing may write meanwhile.
  static absl::StatusOr<std::shared_ptr<SqliteBackup>> Begin(
      std::unique_ptr<SqliteConnection> connection);

  int64_t bytes() const override { return bytes_; }
  JobId last_job() const override { return last_job_; }
  absl::Status Check() override;
  absl::StatusOr<std::string> NextPiece() override;
  void Abandon() override;

  // Whether it still keeps the log from being folded in. Thread-safe.
  bool holds_file() const { return holds_file_; }

 private:
  SqliteBackup(std::unique_ptr<SqliteConnection> connection, int64_t bytes,
               JobId last_job)
      : db_(std::move(connection)), bytes_(bytes), last_job_(last_job) {}

  // Needs mutex_. Lets go of the file if it has been abandoned.
  absl::Status CheckNotAbandoned();

  const std::unique_ptr<SqliteConnection> db_;  // Used under mutex_.
  const int64_t bytes_;
  const JobId last_job_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> holds_file_ = true;
  std::mutex mutex_;
  int64_t offset_ = 0;  // Guarded by mutex_.
};

// Whether the file is a backup, or another copy made for use without a log. It
// reads only the header, so a log that lies beside the file is left alone.
absl::StatusOr<bool> IsStandalone(SqliteConnection& connection);

}  // namespace drover
