#include "server/store/sqlite/backup.h"

#include <algorithm>
#include <utility>

#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "server/store/sqlite/schema.h"
#include "server/store/sqlite/snapshot.h"

namespace drover {
namespace {

constexpr int64_t kBackupPieceBytes = kMiB / 2;

// Two bytes of SQLite's header give the journal mode. A backup has them set to
// "rollback journal", which is how a restored backup is recognized.
constexpr int64_t kJournalModeOffset = 18;
constexpr std::string_view kRollbackJournalMode = "\1\1";

}  // namespace

absl::Status SqliteBackup::Begin(std::unique_ptr<SqliteConnection> connection) {
  db_ = std::move(connection);
  DROVER_RETURN_IF_ERROR(db_->Run("BEGIN"));
  DROVER_ASSIGN_OR_RETURN(const SqliteHead head, ReadHead(*db_));
  last_job_ = head.last_job;
  DROVER_ASSIGN_OR_RETURN(
      bytes_, db_->QueryInteger("SELECT page_count * page_size FROM "
                                "pragma_page_count, pragma_page_size"));
  return absl::OkStatus();
}

absl::Status SqliteBackup::Check() {
  const MutexLock lock(mutex_);
  DROVER_RETURN_IF_ERROR(CheckNotAbandoned());
  absl::Status intact = CheckIntact(*db_, SqliteMigrations());
  DROVER_RETURN_IF_ERROR(CheckNotAbandoned());
  return intact;
}

absl::StatusOr<std::string> SqliteBackup::NextPiece() {
  const MutexLock lock(mutex_);
  DROVER_RETURN_IF_ERROR(CheckNotAbandoned());
  DROVER_ASSIGN_OR_RETURN(
      std::string piece,
      db_->ReadFile(offset_, std::min(kBackupPieceBytes, bytes_ - offset_)));
  if (offset_ == 0)
    piece.replace(kJournalModeOffset, kRollbackJournalMode.size(),
                  kRollbackJournalMode);
  offset_ += std::ssize(piece);
  return piece;
}

void SqliteBackup::Abandon() {
  abandoned_ = true;
  // If a call is running, it is interrupted, and ends the transaction at its
  // next check.
  if (mutex_.try_lock()) {
    CheckNotAbandoned().IgnoreError();
    mutex_.unlock();
  } else {
    db_->Interrupt();
  }
}

absl::Status SqliteBackup::CheckNotAbandoned() {
  if (!abandoned_) return absl::OkStatus();
  if (holds_file_) holds_file_ = !db_->RollBack();
  return absl::AbortedError(
      "the backup has been given up, as the commits made meanwhile had come "
      "to 1 GiB or nearly filled the disk");
}

absl::StatusOr<bool> IsStandalone(SqliteConnection& connection) {
  DROVER_ASSIGN_OR_RETURN(
      const std::string mode,
      connection.ReadFile(kJournalModeOffset, kRollbackJournalMode.size()));
  return mode == kRollbackJournalMode;
}

}  // namespace drover
