#include "server/store/sqlite_opening.h"

#include <sqlite3.h>

#include <algorithm>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/log/log.h"
#include "server/model/propagate.h"
#include "server/model/text.h"
#include "server/store/job_reader.h"
#include "server/store/sqlite_backup.h"
#include "server/store/sqlite_encrypting.h"
#include "server/store/sqlite_schema.h"
#include "server/store/sqlite_snapshot.h"
#include "server/store/sqlite_writing.h"

namespace drover {
namespace {

// More ids than are likely to have been given out since a backup.
constexpr int64_t kIdsSkippedByRestore = 1'000'000'000;

uintmax_t SizeOrZero(const std::filesystem::path& file) {
  std::error_code missing;
  const uintmax_t size = std::filesystem::file_size(file, missing);
  return missing ? 0 : size;
}

absl::Status SetUpWriter(SqliteConnection& writer) {
  // EXTRA is FULL once there is a log. Debian's build zeroes freed pages, which
  // would double what a page's rewrite costs.
  return writer.RunScript(
      "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = OFF;"
      " PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384;"
      " PRAGMA journal_size_limit = 67108864");
}

// Those with an unfinished at_most_once job.
absl::StatusOr<std::set<std::string>> QueuesThatMustNotRepeat(Store& store) {
  DROVER_ASSIGN_OR_RETURN(JobReader reader, JobReader::Open(store));
  std::set<std::string> queues;
  DROVER_RETURN_IF_ERROR(
      reader.VisitOpen([&](const record::Change& last) -> absl::Status {
        DROVER_ASSIGN_OR_RETURN(const StoredJob job, reader.ForScheduler(last));
        if (job.profile.at_most_once && last.state() == v1::Job::ACCEPTED)
          queues.insert(job.profile.queue);
        return absl::OkStatus();
      }));
  return queues;
}

// The store has gone back in time, and others remember what it does not. So it
// gives out no id again, takes no cursor for its own, and leaves to the
// operator the jobs that may have run since.
absl::Status BeginAfterRestore(SqliteConnection& writer, Store& store,
                               SqliteHead head, JobId last_job_seen) {
  DROVER_ASSIGN_OR_RETURN(const auto queues, QueuesThatMustNotRepeat(store));
  head.store_id ^= std::max<uint32_t>(1, std::random_device()());
  head.last_job = std::max(head.last_job, last_job_seen) + kIdsSkippedByRestore;
  Rows rows{.head = head};
  for (const std::string& queue : queues)
    rows.entries.push_back({EntryKind::kPausedQueue, queue, ""});
  const auto write = [&] {
    DROVER_RETURN_IF_ERROR(WriteHead(writer, head, head.epoch));
    return WriteRows(writer, rows);
  };
  DROVER_RETURN_IF_ERROR(writer.Transact(write));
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

}  // namespace

absl::StatusOr<OpenedSqlite> OpenForWriting(const std::filesystem::path& file,
                                            const Keyring& keys, Store& store) {
  constexpr uintmax_t kSmallestDatabaseBytes = 512;
  const std::string name = Printable(file.native());
  const std::string mark_file = file.native() + "-mark";
  // SQLite keeps it beside the target of a link.
  std::error_code unreadable;
  const std::string log_file =
      std::filesystem::weakly_canonical(file, unreadable).native() + "-wal";
  DROVER_ASSIGN_OR_RETURN(const auto mark, ReadCommitMark(mark_file));
  const bool has_log = SizeOrZero(log_file) > 0;
  // SQLite would remove the log and begin a new store.
  if (const uintmax_t size = SizeOrZero(file);
      (mark || has_log || size > 0) && size < kSmallestDatabaseBytes) {
    return absl::DataLossError(absl::StrCat(
        name, " is missing or damaged; restore a backup, or remove ", name,
        "* to begin an empty store"));
  }

  DROVER_ASSIGN_OR_RETURN(auto writer, SqliteConnection::Open(file));
  DROVER_ASSIGN_OR_RETURN(const bool is_backup, IsStandalone(*writer));
  // SQLite would lay its pages over the backup's.
  if (is_backup && has_log) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " is a backup, and ", name,
                     "-wal is left from the store that it replaced; remove "
                     "the latter"));
  }
  // Closing a file that is refused must not fold a crash's log into it.
  sqlite3_db_config(writer->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                    has_log ? 1 : 0, nullptr);
  DROVER_RETURN_IF_ERROR(SetUpWriter(*writer));
  DROVER_ASSIGN_OR_RETURN(const size_t version,
                          SchemaVersion(*writer, SqliteMigrations()));
  SqliteHead head;
  if (version > 0) {
    DROVER_RETURN_IF_ERROR(
        CheckIntact(*writer, SqliteMigrations().first(version)));
    DROVER_ASSIGN_OR_RETURN(head, ReadHead(*writer));
  }
  const bool is_as_left = !is_backup && mark && mark->store_id == head.store_id;
  if (is_as_left && head.commits < mark->commits) {
    return absl::DataLossError(absl::StrCat(
        name, " is damaged: it lacks its last ", mark->commits - head.commits,
        " commits, so its -wal file is lost or garbled, or it is an old copy; "
        "restore a backup, or remove ",
        name, "-mark to go on without them"));
  }

  if (version == kSqliteVersionInTheClear) {
    writer.reset();
    DROVER_RETURN_IF_ERROR(EncryptSqliteFile(file, keys));
    DROVER_ASSIGN_OR_RETURN(writer, SqliteConnection::Open(file));
    DROVER_RETURN_IF_ERROR(SetUpWriter(*writer));
  }
  DROVER_RETURN_IF_ERROR(Migrate(*writer, SqliteMigrations()));
  if (version == 0)
    Log(LogLevel::kInfo, "began an empty store", {{"file", name}});
  if (!is_as_left && head.epoch) {
    DROVER_RETURN_IF_ERROR(BeginAfterRestore(*writer, store, head,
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
  DROVER_ASSIGN_OR_RETURN(auto marker, CommitMarker::Open(mark_file));
  // Otherwise the head may be one that a killed server had not yet synced.
  if (!is_as_left) {
    DROVER_ASSIGN_OR_RETURN(head, ReadHead(*writer));
    DROVER_RETURN_IF_ERROR(
        marker->NoteDurably({head.store_id, head.commits, head.last_job}));
  }
  return OpenedSqlite{std::move(writer), std::move(marker)};
}

}  // namespace drover
