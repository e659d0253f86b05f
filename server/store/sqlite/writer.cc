#include "server/store/sqlite/writer.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"

namespace drover {
namespace {

// The size that the WAL may reach while it cannot be checkpointed. Beyond it, a
// backup that prevents checkpoints is abandoned, and if checkpoints are
// failing, commits are refused.
constexpr int64_t kMaxWalBytes = 1024 * kMiB;

// How long a checkpoint waits for older snapshots to end.
constexpr std::chrono::milliseconds kBriefWait{50};
constexpr std::chrono::milliseconds kLongWait{2000};

}  // namespace

SqliteWriter::SqliteWriter(std::filesystem::path file)
    : file_(std::move(file)),
      reserve_(std::filesystem::path(file_).replace_extension(".reserve")),
      wal_limit_(reserve_.full_bytes() > 0 ? reserve_.full_bytes()
                                           : DiskReserve::kMaxBytes),
      wal_file_bytes_(wal_limit_) {
  reserve_.Release(wal_limit_ / 8);
}

SqliteWriter::~SqliteWriter() {
  db_.reset();
  fd_ = Descriptor();
  wal_index_fd_ = Descriptor();
  // Takes back the space that the constructor freed. Otherwise each failed
  // start would lose some of the reserve to a program that keeps filling the
  // disk.
  if (reserve_.has_file()) reserve_.Refill();
}

absl::Status SqliteWriter::Start(std::unique_ptr<SqliteConnection> connection) {
  db_ = std::move(connection);
  fd_ = Descriptor(open(file_.c_str(), O_RDWR | O_CLOEXEC));
  if (!fd_.valid())
    return absl::ErrnoToStatus(errno, "cannot open " + db_->file());
  DROVER_ASSIGN_OR_RETURN(page_bytes_, db_->QueryInteger("PRAGMA page_size"));
  DROVER_RETURN_IF_ERROR(
      db_->RunScript(absl::StrCat("PRAGMA journal_size_limit = ", wal_limit_)));
  // The hook tracks the size of the WAL. Setting it also turns off SQLite's
  // automatic checkpoints.
  sqlite3_wal_hook(
      db_->handle(),
      [](void* context, sqlite3*, const char*, int pages) {
        auto& self = *static_cast<SqliteWriter*>(context);
        self.wal_bytes_ = pages * self.page_bytes_;
        self.wal_file_bytes_ = std::max(self.wal_file_bytes_, self.wal_bytes_);
        return SQLITE_OK;
      },
      this);
  AllocateWalIndex();
  RefillReserve();
  return absl::OkStatus();
}

absl::Status SqliteWriter::Commit(
    absl::FunctionRef<absl::Status(SqliteConnection&)> body) {
  DROVER_RETURN_IF_ERROR(files_status_);
  if (wal_bytes_ >= kMaxWalBytes) DROVER_RETURN_IF_ERROR(checkpoint_status_);
  const auto write = [&] {
    DROVER_RETURN_IF_ERROR(body(*db_));
    return AllocateFile();
  };
  absl::Status status = db_->Transact(write);
  // While the disk is full, this frees space and tries again. Truncating the
  // WAL abandons any backup, so most of the reserve is released before that.
  int64_t release_bytes = wal_limit_ / 16;
  for (bool truncated = false; absl::IsResourceExhausted(status);) {
    if (!truncated && reserve_.held_bytes() <= wal_limit_ / 8) {
      TruncateWal();
      truncated = true;
    } else if (reserve_.Release(release_bytes)) {
      release_bytes *= 2;
    } else {
      // The failed tries have left their pages in the WAL's file.
      TruncateWal();
      break;
    }
    status = db_->Transact(write);
  }
  RefillReserve();
  if (status.ok()) CheckpointIfDue();
  return status;
}

// Allocates the WAL's index (the -shm file) in full. SQLite maps that file, and
// allocates it by writing one byte in every 4,096. With smaller blocks, as ext4
// has on a small disk, that leaves holes, and a write to a hole on a full disk
// raises SIGBUS.
void SqliteWriter::AllocateWalIndex() {
  constexpr int64_t kSqliteStride = 4096;
  if (struct stat status;
      fstat(fd_.get(), &status) != 0 || status.st_blksize >= kSqliteStride) {
    return;
  }
  wal_index_fd_ =
      Descriptor(open((file_.native() + "-shm").c_str(), O_RDWR | O_CLOEXEC));
  // The index takes 1/512 of the WAL's size, so this is enough for a WAL of 16
  // times its limit.
  std::ignore =
      fallocate(wal_index_fd_.get(), FALLOC_FL_KEEP_SIZE, 0, wal_limit_ / 32);
}

// Extends the database file to the size that the open transaction gives it.
absl::Status SqliteWriter::AllocateFile() {
  // Allocating ahead spares most small commits an allocation of their own.
  constexpr int64_t kAheadBytes = int64_t{32} << 10;
  DROVER_ASSIGN_OR_RETURN(const int64_t pages,
                          db_->QueryInteger("PRAGMA page_count"));
  const int64_t size = lseek(fd_.get(), 0, SEEK_END);
  const int64_t lacking = pages * page_bytes_ - size;
  if (size >= 0 &&
      (lacking <= 0 || TEMP_FAILURE_RETRY(fallocate(
                           fd_.get(), 0, size, lacking + kAheadBytes)) == 0)) {
    return absl::OkStatus();
  }
  const int error = errno;
  // Without fallocate, the checkpoint allocates the space, and takes it from
  // the reserve if it must.
  if (error == EOPNOTSUPP) return absl::OkStatus();
  if (error == ENOSPC || error == EDQUOT)
    return absl::ResourceExhaustedError(db_->file() + ": the disk is full");
  return absl::UnavailableError(
      absl::ErrnoToStatus(error, "cannot extend " + db_->file()).message());
}

bool SqliteWriter::TryCheckpoint(int mode, std::chrono::milliseconds max_wait) {
  const SteadyTime start = Instant::Now().steady;
  absl::StatusOr<bool> copied = db_->Checkpoint(mode, max_wait);
  // On a copy-on-write file system, even an overwrite needs free space.
  if (absl::IsResourceExhausted(copied.status()) &&
      reserve_.Release(2 * wal_bytes_)) {
    copied = db_->Checkpoint(mode, max_wait);
  }
  if (!copied.ok()) {
    checkpoint_status_ = {
        copied.status().code(),
        absl::StrCat("a checkpoint has failed, so commits collect in the log: ",
                     copied.status().message())};
    // Each try copies the whole WAL while commits wait, so retries get only
    // about a tenth of the time.
    const SteadyTime now = Instant::Now().steady;
    retry_checkpoint_at_ = now + 10 * (now - start);
  } else if (*copied) {
    checkpoint_status_ = absl::OkStatus();
    wal_bytes_ = 0;
    if (mode == SQLITE_CHECKPOINT_TRUNCATE) {
      wal_file_bytes_ = 0;
      shrink_pending_ = false;
    }
  }
  RefillReserve();
  return copied.value_or(false);
}

// The WAL is checkpointed when it reaches a quarter of its limit. If snapshots
// keep it from restarting and it reaches the limit, the writer waits for them.
// The writer never waits for a backup, but abandons one that costs too much
// disk space.
void SqliteWriter::CheckpointIfDue() {
  const bool due = wal_bytes_ >= wal_limit_ / 4;
  if (const auto backup = ActiveBackup()) {
    const bool fills_disk =
        due && space_.free_bytes - wal_bytes_ < 2 * space_.reserve_bytes;
    if (wal_bytes_ >= kMaxWalBytes || fills_disk) backup->Abandon();
    if (backup->holds_file()) return;
  }
  if (!checkpoint_status_.ok()) return;
  if (ShouldTruncateWal()) {
    TryCheckpoint(SQLITE_CHECKPOINT_TRUNCATE,
                  wal_bytes_ >= wal_limit_ ? kLongWait : kBriefWait);
  } else if (wal_bytes_ >= wal_limit_) {
    TryCheckpoint(SQLITE_CHECKPOINT_RESTART, kLongWait);
  } else if (due) {
    TryCheckpoint(SQLITE_CHECKPOINT_PASSIVE, kBriefWait);
  }
}

void SqliteWriter::TruncateWal() {
  if (const auto backup = ActiveBackup()) backup->Abandon();
  TryCheckpoint(SQLITE_CHECKPOINT_TRUNCATE, kLongWait);
}

bool SqliteWriter::Maintain() {
  files_status_ = CheckFiles();
  reserve_.CloseIfRemoved();
  RefillReserve();
  if (!files_status_.ok() || ActiveBackup() != nullptr) return false;
  if (!checkpoint_status_.ok()) {
    if (Instant::Now().steady >= retry_checkpoint_at_)
      TryCheckpoint(SQLITE_CHECKPOINT_TRUNCATE, kBriefWait);
    return false;
  }
  if (Vacuum(/*leave_spare=*/!IsDiskLow())) return true;
  if (shrink_pending_ || ShouldTruncateWal())
    TryCheckpoint(SQLITE_CHECKPOINT_TRUNCATE, kBriefWait);
  return false;
}

bool SqliteWriter::Compact() {
  return ActiveBackup() == nullptr && Vacuum(/*leave_spare=*/false);
}

// Shrinks the database by one step, moving pages from the end of the file into
// free pages. Returns whether it can shrink further. A store at its size cap
// soon reuses what it frees, so `leave_spare` avoids needless copying.
bool SqliteWriter::Vacuum(bool leave_spare) {
  constexpr int64_t kMaxSpareBytes = 128 * kMiB;
  constexpr int64_t kMaxStepBytes = 4 * kMiB;
  const auto step = [&]() -> absl::StatusOr<bool> {
    DROVER_ASSIGN_OR_RETURN(const int64_t free,
                            db_->QueryInteger("PRAGMA freelist_count"));
    DROVER_ASSIGN_OR_RETURN(const int64_t all,
                            db_->QueryInteger("PRAGMA page_count"));
    // The spare space is an eighth of the space in use, within limits.
    const int64_t spare_bytes = std::clamp<int64_t>(
        (all - free) * page_bytes_ / 8, kMiB, kMaxSpareBytes);
    const int64_t excess = free - (leave_spare ? spare_bytes / page_bytes_ : 0);
    // Each page that moves adds up to three pages to the WAL, so a step moves
    // only a small part of the free disk space.
    const int64_t pages = std::min(
        excess, std::min(space_.free_bytes / 8, kMaxStepBytes) / page_bytes_);
    if (pages <= 0) return false;
    int64_t left = 0;
    const auto vacuum = [&](SqliteConnection& db) -> absl::Status {
      DROVER_RETURN_IF_ERROR(
          db.RunScript(absl::StrCat("PRAGMA incremental_vacuum(", pages, ")")));
      DROVER_ASSIGN_OR_RETURN(left, db.QueryInteger("PRAGMA freelist_count"));
      return absl::OkStatus();
    };
    DROVER_RETURN_IF_ERROR(Commit(vacuum));
    // No pages are released if somebody has turned auto_vacuum off.
    shrink_pending_ = shrink_pending_ || left < free;
    return left < free && pages < excess;
  };
  const absl::StatusOr<bool> more = step();
  vacuum_status_ =
      absl::IsDataLoss(more.status()) ? more.status() : absl::OkStatus();
  PublishStatus();
  return more.value_or(false);
}

absl::StatusOr<std::shared_ptr<SqliteBackup>> SqliteWriter::BeginBackup(
    std::unique_ptr<SqliteConnection>& reader) {
  if (ActiveBackup() != nullptr)
    return absl::AbortedError("another backup is under way");
  if (!TryCheckpoint(SQLITE_CHECKPOINT_FULL, kBriefWait)) {
    DROVER_RETURN_IF_ERROR(checkpoint_status_);
    return nullptr;
  }
  auto backup = std::make_shared<SqliteBackup>();
  DROVER_RETURN_IF_ERROR(backup->Begin(std::move(reader)));
  backup_ = backup;
  return backup;
}

// Without this check, SQLite would go on committing to files that a restart
// will not find.
absl::Status SqliteWriter::CheckFiles() const {
  const auto lost = [&](const char* how) {
    return absl::DataLossError(absl::StrCat(
        db_->file(), how, " while the server was running; stop the server"));
  };
  struct stat opened;
  struct stat named;
  if (fstat(fd_.get(), &opened) != 0 || stat(file_.c_str(), &named) != 0) {
    if (errno == ENOENT) return lost(" has been removed");
    return absl::UnavailableError(
        absl::ErrnoToStatus(errno, "cannot reach " + db_->file()).message());
  }
  if (opened.st_dev != named.st_dev || opened.st_ino != named.st_ino)
    return lost(" has been replaced");
  // Every SQLite file begins with text. A file that was emptied and has grown
  // again begins with zeros.
  if (char first = 0; pread(fd_.get(), &first, 1, 0) >= 0 && first == 0)
    return lost(" has been emptied");
  if (access((file_.native() + "-wal").c_str(), F_OK) != 0 && errno == ENOENT)
    return lost("-wal has been removed");
  return absl::OkStatus();
}

std::shared_ptr<SqliteBackup> SqliteWriter::ActiveBackup() const {
  auto backup = backup_.lock();
  return backup != nullptr && backup->holds_file() ? backup : nullptr;
}

bool SqliteWriter::IsDiskLow() const {
  return space_.free_bytes < 2 * space_.reserve_bytes;
}

bool SqliteWriter::ShouldTruncateWal() const {
  const bool frees_enough = wal_file_bytes_ >= wal_limit_ / 16;
  return IsDiskLow() && frees_enough;
}

void SqliteWriter::RefillReserve() {
  space_ = reserve_.Refill();
  PublishStatus();
}

void SqliteWriter::PublishStatus() {
  const MutexLock lock(published_mutex_);
  published_space_ = space_;
  published_health_ = files_status_;
  published_health_.Update(checkpoint_status_);
  published_health_.Update(vacuum_status_);
}

DiskSpace SqliteWriter::disk_space() const {
  const MutexLock lock(published_mutex_);
  return published_space_;
}

absl::Status SqliteWriter::Health() const {
  const MutexLock lock(published_mutex_);
  return published_health_;
}

}  // namespace drover
