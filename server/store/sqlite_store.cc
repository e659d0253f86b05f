#include "server/store/sqlite_store.h"

#include <sqlite3.h>

#include <chrono>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "server/model/limits.h"
#include "server/model/propagate.h"
#include "server/store/request_filter.h"
#include "server/store/sqlite_backup.h"
#include "server/store/sqlite_opening.h"
#include "server/store/sqlite_snapshot.h"
#include "server/store/sqlite_writing.h"

namespace drover {
namespace {

// The log is folded into the file at the first size. If readers keep it from
// starting over, then at the second the writer waits for them. It never waits
// for a backup, which is given up at the third. Pages are 4 KiB.
constexpr int kCheckpointPages = 4096;
constexpr int kRestartPages = 4 * kCheckpointPages;
constexpr int kAbandonBackupPages = 64 * kCheckpointPages;

// More than a master has threads that read.
constexpr size_t kReservedReaders = 10;

class SqliteStore final : public Store {
 public:
  explicit SqliteStore(const std::filesystem::path& file)
      : file_(file), readers_(file) {}

  absl::Status Open(const Keyring& keys) {
    DROVER_ASSIGN_OR_RETURN(OpenedSqlite opened,
                            OpenForWriting(file_, keys, *this));
    db_ = std::move(opened.writer);
    marker_ = std::move(opened.marker);
    sqlite3_wal_hook(
        db_->handle(),
        [](void* self, sqlite3*, const char*, int log_pages) {
          static_cast<SqliteStore*>(self)->TendLog(log_pages);
          return SQLITE_OK;
        },
        this);
    DROVER_RETURN_IF_ERROR(
        db_->Query("SELECT id, time_us FROM requests", {},
                   [this](SqliteConnection::Row row) {
                     requests_.Add(row.Bytes(0), FromMicros(row.Integer(1)));
                     return true;
                   }));
    return readers_.Reserve(kReservedReaders);
  }

  absl::StatusOr<Head> Lead() override {
    const std::lock_guard lock(mutex_);
    SqliteHead head;
    DROVER_RETURN_IF_ERROR(Commit([&]() -> absl::Status {
      DROVER_ASSIGN_OR_RETURN(head, ReadHead(*db_));
      ++head.epoch;
      ++head.commits;
      return WriteHead(*db_, head, head.epoch - 1);
    }));
    commits_ = head.commits;
    // The commit stands whatever comes of this, and a mark may lag.
    marker_->NoteDurably({head.store_id, commits_, head.last_job})
        .IgnoreError();
    return head;
  }

  absl::Status Write(Rows rows) override {
    // First, as a write that fails may still have been made.
    for (const RequestRow& row : rows.requests) requests_.Add(row.id, row.time);
    const std::lock_guard lock(mutex_);
    const auto write = [&] {
      DROVER_RETURN_IF_ERROR(
          WriteHead(*db_, {rows.head, commits_ + 1}, rows.head.epoch));
      return WriteRows(*db_, rows);
    };
    DROVER_RETURN_IF_ERROR(Commit(write));
    marker_->Note({rows.head.store_id, ++commits_, rows.head.last_job})
        .IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    return readers_.Read();
  }

  bool MayHaveRequest(std::string_view id) const override {
    return requests_.MayHave(id);
  }

  absl::StatusOr<std::shared_ptr<Backup>> BeginBackup() override {
    // Commits are held only briefly for the readers of older ones to end.
    constexpr int kTries = 50;
    constexpr std::chrono::milliseconds kHold{50};
    DROVER_ASSIGN_OR_RETURN(auto connection, SqliteConnection::Open(file_));
    for (int i = 0; i < kTries; ++i, std::this_thread::sleep_for(2 * kHold)) {
      const std::lock_guard lock(mutex_);
      if (BackupUnderWay() != nullptr)
        return absl::AbortedError("another backup is under way");
      const absl::StatusOr<bool> folded = db_->FoldLog(kHold);
      if (!folded.ok()) return folded.status();
      if (!*folded) continue;
      DROVER_ASSIGN_OR_RETURN(auto backup,
                              SqliteBackup::Begin(std::move(connection)));
      backup_ = backup;
      return backup;
    }
    return absl::AbortedError(
        "a long read of the store keeps a backup from beginning");
  }

 private:
  // These need mutex_.
  std::shared_ptr<SqliteBackup> BackupUnderWay() const {
    auto backup = backup_.lock();
    return backup != nullptr && backup->holds_file() ? backup : nullptr;
  }

  absl::Status Commit(absl::FunctionRef<absl::Status()> body) {
    absl::Status status = db_->Transact(body);
    if (absl::IsResourceExhausted(status)) {
      // A log that has been folded in starts over, in the room that it has.
      if (const auto backup = BackupUnderWay()) backup->Abandon();
      db_->FoldLog(std::chrono::milliseconds(0)).IgnoreError();
    }
    return status;
  }

  // A log that has filled the disk cannot be folded in, and so never shrinks.
  bool HasRoomToFold(int log_pages) const {
    constexpr uintmax_t kPageBytes = 4096;
    constexpr uintmax_t kRoomForCommits = 64 * kMiB;
    std::error_code unknown;
    return std::filesystem::space(file_, unknown).available >=
           log_pages * kPageBytes + kRoomForCommits;
  }

  // After a commit, which is durable whatever comes of this.
  void TendLog(int log_pages) {
    if (log_pages < kCheckpointPages) return;
    if (const auto backup = BackupUnderWay()) {
      if (log_pages >= kAbandonBackupPages || !HasRoomToFold(log_pages))
        backup->Abandon();
      if (backup->holds_file()) return;
    }
    sqlite3_wal_checkpoint_v2(db_->handle(), nullptr,
                              log_pages >= kRestartPages
                                  ? SQLITE_CHECKPOINT_RESTART
                                  : SQLITE_CHECKPOINT_PASSIVE,
                              nullptr, nullptr);
  }

  const std::filesystem::path file_;
  // SQLite is safe only if one connection both writes and folds the log in.
  std::mutex mutex_;
  // Used under mutex_. Closed last, so that it is the one that removes the log.
  std::unique_ptr<SqliteConnection> db_;
  std::unique_ptr<CommitMarker> marker_;  // Used under mutex_.
  int64_t commits_ = 0;                   // Guarded by mutex_.
  std::weak_ptr<SqliteBackup> backup_;    // Guarded by mutex_.
  SqliteReaders readers_;
  RequestFilter requests_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file, const Keyring& keys) {
  auto store = std::make_unique<SqliteStore>(file);
  DROVER_RETURN_IF_ERROR(store->Open(keys));
  return store;
}

}  // namespace drover
