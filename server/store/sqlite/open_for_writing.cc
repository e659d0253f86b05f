#include "server/store/sqlite/open_for_writing.h"

#include <sqlite3.h>

#include <algorithm>
#include <random>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/log/log.h"
#include "server/store/job_reader.h"
#include "server/store/sqlite/backup.h"
#include "server/store/sqlite/encryption_migration.h"
#include "server/store/sqlite/file_system.h"
#include "server/store/sqlite/schema.h"
#include "server/store/sqlite/snapshot.h"
#include "server/store/sqlite/staged_database.h"
#include "server/store/sqlite/write_rows.h"

namespace drover {
namespace {

// This is more job ids than are likely to have been given out since a backup.
constexpr int64_t kIdsSkippedByRestore = 1'000'000'000;

uintmax_t SizeOrZero(const std::filesystem::path& file) {
  std::error_code missing;
  const uintmax_t size = std::filesystem::file_size(file, missing);
  return missing ? 0 : size;
}

absl::Status SetUpWriter(SqliteConnection& writer) {
  // In WAL mode, synchronous = EXTRA is the same as FULL. Debian's build turns
  // secure_delete on, which would double the cost of rewriting a page.
  return writer.RunScript(
      "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = OFF;"
      " PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384");
}

// Returns the queues in which an at_most_once job is waiting to run.
absl::StatusOr<std::set<std::string>> QueuesWithAtMostOnceJobs(Store& store) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  std::set<std::string> queues;
  DROVER_RETURN_IF_ERROR(
      reader.VisitOpen([&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const StoredJob job,
                                reader.ReadStoredJob(last));
        if (job.job_class.at_most_once && last.state() == v1::Job::ACCEPTED)
          queues.insert(job.job_class.queue);
        return absl::OkStatus();
      }));
  return queues;
}

// After a restore, clients and workers remember things that the store does not.
// So this skips job ids in order not to reuse any, changes the store id in
// order to invalidate old cursors, and pauses the queues whose at_most_once
// jobs may have run since the backup.
absl::Status AdjustAfterRestore(SqliteConnection& writer, Store& store,
                                SqliteHead head, JobId last_job_seen) {
  DROVER_ASSIGN_OR_RETURN(const auto queues, QueuesWithAtMostOnceJobs(store));
  // XOR with a number other than 0 always gives a different id.
  head.store_id ^= std::max<uint32_t>(1, std::random_device()());
  head.last_job = std::max(head.last_job, last_job_seen) + kIdsSkippedByRestore;
  Rows rows{.head = head};
  for (const std::string& queue : queues)
    rows.entries.push_back({EntryKind::kPausedQueue, queue, ""});
  DROVER_RETURN_IF_ERROR(
      writer.Transact([&] { return WriteRows(writer, rows, head.commits); }));
  Log(LogLevel::kWarn, "the store has been restored; old cursors are void",
      {{"next_job", head.last_job.value() + 1}});
  for (const std::string& queue : queues) {
    Log(LogLevel::kWarn,
        "paused a queue, as its at_most_once jobs may have run since the "
        "backup; cancel those that have, and resume it",
        {{"queue", queue}});
  }
  return absl::OkStatus();
}

absl::Status CheckIsLocal(const std::filesystem::path& target) {
  // The file may be a mount point of its own, so both paths are checked.
  for (const auto& path : {target.parent_path(), target}) {
    if (const auto type = NetworkFileSystemOf(path)) {
      return absl::FailedPreconditionError(absl::StrCat(
          Printable(path.native()), " is on a network file system (", *type,
          "), where SQLite can lose or garble jobs; move the data folder to a "
          "local disk and name it with --data-dir, or keep the jobs in "
          "PostgreSQL with --store"));
    }
  }
  return absl::OkStatus();
}

// Creates the file atomically, so that an empty file always means damage and
// never a creation that was interrupted.
absl::Status CreateStore(const std::filesystem::path& target) {
  const auto fill = [](const std::string& staged) -> absl::Status {
    DROVER_ASSIGN_OR_RETURN(const auto db, ConnectToStaged(staged));
    DROVER_RETURN_IF_ERROR(Migrate(*db, SqliteMigrations()));
    return db->RunScript("PRAGMA journal_mode = WAL");
  };
  DROVER_RETURN_IF_ERROR(StageAndInstall(target, "-new", fill));
  return SyncFolder(target.parent_path());
}

absl::Status MissingOrEmptyError(const std::string& name) {
  return absl::DataLossError(
      absl::StrCat(name, " is missing or damaged; restore a backup, or remove ",
                   name, "* to begin an empty store"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenForWriting(
    const std::filesystem::path& file, const Keyring& keys, Store& store,
    CommitMarkFile& mark_file) {
  constexpr uintmax_t kSmallestDatabaseBytes = 512;
  const std::string name = Printable(file.native());
  const std::filesystem::path target = FollowLinks(file);
  DROVER_RETURN_IF_ERROR(CheckIsLocal(target));
  const std::string mark_path = file.native() + "-mark";
  const std::string wal_path = target.native() + "-wal";
  DROVER_ASSIGN_OR_RETURN(const auto mark, ReadCommitMark(mark_path));
  const bool has_wal = SizeOrZero(wal_path) > 0;
  std::error_code unreadable;
  const bool has_file = std::filesystem::exists(target, unreadable);
  if (unreadable)
    return absl::ErrnoToStatus(unreadable.value(), "cannot find " + name);
  const auto is_left = [&](const std::string& other) {
    return std::filesystem::exists(other, unreadable);
  };
  // A new store is created only if no file of an earlier one is left.
  if (!has_file && !is_left(mark_path) && !is_left(wal_path) &&
      !is_left(target.native() + "-shm")) {
    DROVER_RETURN_IF_ERROR(CreateStore(target));
    Log(LogLevel::kInfo, "began an empty store", {{"file", name}});
  }
  // Given a smaller file, SQLite would delete the WAL and begin a new database.
  if (SizeOrZero(file) < kSmallestDatabaseBytes)
    return MissingOrEmptyError(name);

  DROVER_ASSIGN_OR_RETURN(auto writer, SqliteConnection::Open(file));
  DROVER_ASSIGN_OR_RETURN(const bool is_backup, IsStandalone(*writer));
  // SQLite would apply the old store's WAL to the backup.
  if (is_backup && has_wal) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " is a backup, and ", name,
                     "-wal is left from the store that it replaced; remove "
                     "the latter"));
  }
  // If the file is refused below, closing it must not checkpoint a WAL that a
  // crash has left.
  sqlite3_db_config(writer->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                    has_wal ? 1 : 0, nullptr);
  DROVER_RETURN_IF_ERROR(SetUpWriter(*writer));
  DROVER_ASSIGN_OR_RETURN(const size_t version,
                          SchemaVersion(*writer, SqliteMigrations()));
  if (version == 0) return MissingOrEmptyError(name);
  const auto migrations = SqliteMigrations().first(version);
  DROVER_RETURN_IF_ERROR(CheckDefinitions(*writer, migrations));
  DROVER_ASSIGN_OR_RETURN(SqliteHead head, ReadHead(*writer));
  // A store that does not match its mark (see commit_mark.h) is new or
  // restored.
  const bool matches_mark =
      !is_backup && mark && mark->store_id == head.store_id;
  // Every row is checked only in two rare cases: before a migration, which
  // would give damaged rows valid checksums, and after a restore, which is the
  // time to learn that the backup is bad.
  if (!matches_mark || version < SqliteMigrations().size())
    DROVER_RETURN_IF_ERROR(CheckIntact(*writer, migrations));
  if (matches_mark && head.commits < mark->commits) {
    return absl::DataLossError(absl::StrCat(
        name, " is damaged: it lacks its last ", mark->commits - head.commits,
        " commits, so its -wal file is lost or garbled, or it is an old copy; "
        "restore a backup, or remove ",
        name, "-mark to go on without them"));
  }

  if (version == kSqliteUnencryptedVersion) {
    writer.reset();
    DROVER_RETURN_IF_ERROR(EncryptSqliteFile(file, keys));
    DROVER_ASSIGN_OR_RETURN(writer, SqliteConnection::Open(file));
    DROVER_RETURN_IF_ERROR(SetUpWriter(*writer));
  }
  DROVER_RETURN_IF_ERROR(Migrate(*writer, SqliteMigrations()));
  // A new store has had no epoch, so this one has been restored.
  if (!matches_mark && head.epoch) {
    DROVER_RETURN_IF_ERROR(AdjustAfterRestore(*writer, store, head,
                                              mark ? mark->last_job : JobId()));
  }
  DROVER_ASSIGN_OR_RETURN(const std::string mode,
                          writer->QueryBytes("PRAGMA journal_mode = WAL"));
  if (mode != "wal") {
    return absl::FailedPreconditionError(absl::StrCat(
        name, " cannot use a write-ahead log; put it on a local file system"));
  }
  sqlite3_db_config(writer->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0,
                    nullptr);
  DROVER_RETURN_IF_ERROR(mark_file.Open(mark_path));
  // A mark that matches is left alone, because the head may come from a commit
  // that a killed server had not yet synced.
  if (!matches_mark) {
    DROVER_ASSIGN_OR_RETURN(head, ReadHead(*writer));
    DROVER_RETURN_IF_ERROR(
        mark_file.WriteAndSync({head.store_id, head.commits, head.last_job}));
  }
  return writer;
}

}  // namespace drover
