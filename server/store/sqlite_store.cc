#include "server/store/sqlite_store.h"

#include <sqlite3.h>

#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/model/propagate.h"
#include "server/model/text.h"
#include "server/store/sqlite_connection.h"
#include "server/store/sqlite_schema.h"

namespace drover {
namespace {

using Row = SqliteConnection::Row;

// The log is folded into the file at the first size. If readers keep it from
// starting over, then at the second the writer waits for them. Pages are 4 KiB.
constexpr int kCheckpointPages = 4096;
constexpr int kRestartPages = 4 * kCheckpointPages;

int Checkpoint(void* /*context*/, sqlite3* database, const char* name,
               int log_pages) {
  if (log_pages >= kCheckpointPages) {
    const int mode = log_pages >= kRestartPages ? SQLITE_CHECKPOINT_RESTART
                                                : SQLITE_CHECKPOINT_PASSIVE;
    // The commit is durable whatever comes of this, and the next one tries
    // again.
    sqlite3_wal_checkpoint_v2(database, name, mode, nullptr, nullptr);
  }
  return SQLITE_OK;
}

absl::StatusOr<Head> ReadHead(SqliteConnection& connection) {
  std::optional<Head> head;
  DROVER_RETURN_IF_ERROR(connection.Query(
      "SELECT store_id, epoch, last_job, last_change, horizon FROM head", {},
      [&](Row row) {
        head = {static_cast<uint32_t>(row.Integer(0)), Epoch(row.Integer(1)),
                JobId(row.Integer(2)), ChangeId(row.Integer(3)),
                ChangeId(row.Integer(4))};
        return false;
      }));
  if (head) return *head;
  return absl::DataLossError(
      absl::StrCat(Printable(sqlite3_db_filename(connection.handle(), "main")),
                   " is damaged: its head is missing"));
}

// The idle connections for reading: as many as there have been readers at once.
class ReaderConnections {
 public:
  explicit ReaderConnections(std::filesystem::path file)
      : file_(std::move(file)) {}

  absl::StatusOr<std::unique_ptr<SqliteConnection>> Take() {
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      auto connection = std::move(idle_.back());
      idle_.pop_back();
      return connection;
    }
    return SqliteConnection::Open(file_);
  }

  void Give(std::unique_ptr<SqliteConnection> connection) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(connection));
  }

 private:
  const std::filesystem::path file_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<SqliteConnection>> idle_;  // Guarded by mutex_.
};

class SqliteSnapshot final : public Snapshot {
 public:
  // `connection` is in a transaction, in which `head` was read.
  SqliteSnapshot(std::unique_ptr<SqliteConnection> connection, const Head& head,
                 ReaderConnections& home)
      : db_(std::move(connection)), head_(head), home_(home) {}

  ~SqliteSnapshot() override {
    if (db_->Run("ROLLBACK").ok()) home_.Give(std::move(db_));
  }

  const Head& head() const override { return head_; }

  absl::StatusOr<int64_t> Bytes() override {
    return db_->QueryInteger(
        "SELECT (page_count - freelist_count) * page_size FROM "
        "pragma_page_count, pragma_freelist_count, pragma_page_size");
  }

  absl::StatusOr<SpecRow> Specs(JobId job) override {
    SpecRow found;
    DROVER_RETURN_IF_ERROR(db_->Query(
        "SELECT first_job, defaults, specs FROM specs WHERE first_job <= ? "
        "ORDER BY first_job DESC",
        {job.value()}, [&](Row row) {
          found = {JobId(row.Integer(0)), JobId(row.Integer(1)), row.Bytes(2)};
          return false;
        }));
    return found;
  }

  absl::StatusOr<std::string> Defaults(JobId first) override {
    return db_->QueryBytes("SELECT spec FROM defaults WHERE first_job = ?",
                           {first.value()});
  }

  absl::StatusOr<std::string> Page(PageId page) override {
    return db_->QueryBytes("SELECT log FROM pages WHERE page = ?",
                           {page.value()});
  }

  absl::StatusOr<std::vector<PageRow>> Pages(const PageQuery& query) override {
    std::vector<PageRow> rows;
    const auto collect = [&](Row row) {
      rows.push_back({PageId(row.Integer(0)), row.Bytes(1)});
      return std::ssize(rows) < query.limit;
    };
    if (query.open && query.states == 0) {
      DROVER_RETURN_IF_ERROR(db_->Query(
          query.descending ? "SELECT page, log FROM pages INDEXED BY open_pages"
                             " WHERE page <= ? AND open > 0 ORDER BY page DESC"
                           : "SELECT page, log FROM pages INDEXED BY open_pages"
                             " WHERE page >= ? AND open > 0 ORDER BY page",
          {query.from.value()}, collect));
    } else {
      DROVER_RETURN_IF_ERROR(db_->Query(
          query.descending ? "SELECT page, log FROM pages"
                             " WHERE page <= ? AND (? * open > 0 OR states & "
                             "?) ORDER BY page DESC"
                           : "SELECT page, log FROM pages"
                             " WHERE page >= ? AND (? * open > 0 OR states & "
                             "?) ORDER BY page",
          {query.from.value(), query.open ? 1 : 0, query.states}, collect));
    }
    return rows;
  }

  absl::StatusOr<ChangeRow> Events(ChangeId after) override {
    ChangeRow found;
    DROVER_RETURN_IF_ERROR(
        db_->Query("SELECT last_change, log FROM events WHERE last_change > ? "
                   "ORDER BY last_change",
                   {after.value()}, [&](Row row) {
                     found = {ChangeId(row.Integer(0)), row.Bytes(1)};
                     return false;
                   }));
    return found;
  }

  absl::StatusOr<std::string> Details(ChangeId change) override {
    return db_->QueryBytes("SELECT details FROM details WHERE change = ?",
                           {change.value()});
  }

  absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) override {
    std::optional<RequestRow> found;
    DROVER_RETURN_IF_ERROR(
        db_->Query("SELECT first_job, count, time_us, duplicates FROM requests "
                   "WHERE id = ?",
                   {id}, [&](Row row) {
                     found = {id,
                              {JobId(row.Integer(0)), row.Integer(1)},
                              FromMicros(row.Integer(2)),
                              row.Bytes(3)};
                     return false;
                   }));
    return found;
  }

  absl::StatusOr<std::string> Entry(EntryKind kind,
                                    const std::string& key) override {
    return db_->QueryBytes(
        "SELECT value FROM entries WHERE kind = ? AND key = ?",
        {static_cast<int64_t>(kind), key});
  }

  absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                const std::string& from,
                                                const std::string& to,
                                                size_t limit) override {
    std::vector<EntryRow> rows;
    DROVER_RETURN_IF_ERROR(
        db_->Query("SELECT key, value FROM entries WHERE kind = ? AND key >= ? "
                   "ORDER BY key",
                   {static_cast<int64_t>(kind), from}, [&](Row row) {
                     std::string key = row.Bytes(0);
                     if (rows.size() == limit || (!to.empty() && key >= to))
                       return false;
                     rows.push_back({std::move(key), row.Bytes(1)});
                     return true;
                   }));
    return rows;
  }

  absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) override {
    std::vector<OutputChunk> chunks;
    size_t bytes = 0;
    DROVER_RETURN_IF_ERROR(
        db_->Query("SELECT start, data FROM output WHERE job = ?1 AND attempt "
                   "= ?2 AND stream = ?3"
                   " AND start >= (SELECT coalesce(max(start), 0) FROM output"
                   "               WHERE job = ?1 AND attempt = ?2 AND stream "
                   "= ?3 AND start <= ?4)"
                   " AND start + length(data) > ?4 ORDER BY start",
                   {key.job.value(), key.attempt, int64_t{key.stream}, offset},
                   [&](Row row) {
                     chunks.push_back({key, row.Integer(0), row.Bytes(1)});
                     return (bytes += chunks.back().data.size()) < enough_bytes;
                   }));
    return chunks;
  }

 private:
  std::unique_ptr<SqliteConnection> db_;
  const Head head_;
  ReaderConnections& home_;
};

class SqliteStore final : public Store {
 public:
  SqliteStore(std::unique_ptr<SqliteConnection> writer,
              const std::filesystem::path& file)
      : db_(std::move(writer)), readers_(file) {}

  absl::StatusOr<Head> Lead() override {
    absl::StatusOr<Head> head;
    const absl::Status committed = db_->Transact([&] {
      DROVER_RETURN_IF_ERROR(db_->Run("UPDATE head SET epoch = epoch + 1"));
      head = ReadHead(*db_);
      return head.status();
    });
    if (!committed.ok()) return committed;
    return head;
  }

  absl::Status Write(Rows rows) override {
    return db_->Transact([&] {
      DROVER_RETURN_IF_ERROR(
          db_->Run("UPDATE head SET last_job = ?, last_change = ?, horizon = ? "
                   "WHERE epoch = ?",
                   {rows.head.last_job.value(), rows.head.last_change.value(),
                    rows.head.horizon.value(), rows.head.epoch.value()}));
      if (sqlite3_changes(db_->handle()) != 1)
        return absl::AbortedError("another master leads");
      DROVER_RETURN_IF_ERROR(WriteBatches(rows));
      DROVER_RETURN_IF_ERROR(WriteChanges(rows));
      DROVER_RETURN_IF_ERROR(WriteOutput(rows));
      return Remove(rows);
    });
  }

  absl::StatusOr<std::unique_ptr<Snapshot>> Read() override {
    DROVER_ASSIGN_OR_RETURN(auto connection, readers_.Take());
    DROVER_RETURN_IF_ERROR(connection->Run("BEGIN"));
    DROVER_ASSIGN_OR_RETURN(const Head head, ReadHead(*connection));
    return std::make_unique<SqliteSnapshot>(std::move(connection), head,
                                            readers_);
  }

 private:
  absl::Status WriteBatches(const Rows& rows) {
    for (const SpecRow& row : rows.specs) {
      DROVER_RETURN_IF_ERROR(
          db_->Run("INSERT INTO specs VALUES (?, ?, ?)",
                   {row.first.value(), row.defaults.value(), row.specs}));
    }
    for (const DefaultsRow& row : rows.defaults) {
      DROVER_RETURN_IF_ERROR(db_->Run("INSERT INTO defaults VALUES (?, ?)",
                                      {row.first.value(), row.spec}));
    }
    if (rows.requests.empty()) return absl::OkStatus();
    // Looking at more old rows than are added keeps up with them, at a bounded
    // cost.
    DROVER_RETURN_IF_ERROR(db_->Run(
        "DELETE FROM requests WHERE serial IN (SELECT serial FROM"
        " (SELECT serial, time_us FROM requests ORDER BY serial LIMIT ?) "
        "WHERE time_us < ?)",
        {2 * std::ssize(rows.requests), ToMicros(rows.requests_expire)}));
    for (const RequestRow& row : rows.requests) {
      DROVER_RETURN_IF_ERROR(db_->Run(
          "INSERT OR REPLACE INTO requests VALUES (NULL, ?, ?, ?, ?, ?)",
          {row.jobs.first.value(), row.jobs.count, ToMicros(row.time), row.id,
           row.duplicates}));
    }
    return absl::OkStatus();
  }

  absl::Status WriteChanges(const Rows& rows) {
    for (const PageWrite& write : rows.pages) {
      if (write.replace && write.log.empty()) {
        DROVER_RETURN_IF_ERROR(
            db_->Run("DELETE FROM pages WHERE page = ?", {write.page.value()}));
        continue;
      }
      DROVER_RETURN_IF_ERROR(db_->Run(
          "INSERT INTO pages VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET"
          " open = open + ?2, states = states | ?3, log = iif(?5, ?4, CAST(log "
          "|| ?4 AS BLOB))",
          {write.page.value(), write.opened, write.states, write.log,
           write.replace ? 1 : 0}));
    }
    for (const ChangeRow& row : rows.events) {
      DROVER_RETURN_IF_ERROR(db_->Run("INSERT INTO events VALUES (?, ?)",
                                      {row.id.value(), row.bytes}));
    }
    for (const ChangeRow& row : rows.details) {
      DROVER_RETURN_IF_ERROR(db_->Run("INSERT INTO details VALUES (?, ?)",
                                      {row.id.value(), row.bytes}));
    }
    for (const EntryWrite& write : rows.entries) {
      const auto kind = static_cast<int64_t>(write.kind);
      DROVER_RETURN_IF_ERROR(
          write.value
              ? db_->Run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
                         {kind, write.key, *write.value})
              : db_->Run("DELETE FROM entries WHERE kind = ? AND key = ?",
                         {kind, write.key}));
    }
    return absl::OkStatus();
  }

  absl::Status WriteOutput(const Rows& rows) {
    for (const auto& [key, offset, data] : rows.output) {
      DROVER_RETURN_IF_ERROR(db_->Run(
          "INSERT OR REPLACE INTO output VALUES (?, ?, ?, ?, ?)",
          {key.job.value(), key.attempt, int64_t{key.stream}, offset, data}));
    }
    for (const auto& [key, from, to] : rows.cuts) {
      for (const char* sql :
           {"DELETE FROM output WHERE job = ?1 AND attempt = ?2 AND stream = ?3"
            " AND start >= ?4 AND start < ?5 AND start + length(data) <= ?5",
            "UPDATE OR REPLACE output SET start = ?5, data = substr(data, ?5 - "
            "start + 1)"
            " WHERE job = ?1 AND attempt = ?2 AND stream = ?3 AND start >= ?4 "
            "AND start < ?5"}) {
        DROVER_RETURN_IF_ERROR(db_->Run(sql, {key.job.value(), key.attempt,
                                              int64_t{key.stream}, from, to}));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Remove(const Rows& rows) {
    for (const SpecRow& row : rows.removed_specs) {
      DROVER_RETURN_IF_ERROR(db_->Run("DELETE FROM specs WHERE first_job = ?",
                                      {row.first.value()}));
      if (!row.defaults) continue;
      DROVER_RETURN_IF_ERROR(
          db_->Run("DELETE FROM defaults WHERE first_job = ?1 AND ?1 IS NOT "
                   "(SELECT defaults FROM specs WHERE first_job >= ?1 ORDER BY "
                   "first_job LIMIT 1)",
                   {row.defaults.value()}));
    }
    for (const ChangeId change : rows.removed_details) {
      DROVER_RETURN_IF_ERROR(
          db_->Run("DELETE FROM details WHERE change = ?", {change.value()}));
    }
    for (const auto& [first, last, end_attempt] : rows.removed_output) {
      DROVER_RETURN_IF_ERROR(db_->Run(
          "DELETE FROM output WHERE job >= ? AND (job, attempt) < (?, ?)",
          {first.value(), last.value(), end_attempt}));
    }
    return db_->Run("DELETE FROM events WHERE last_change <= ?",
                    {rows.head.horizon.value()});
  }

  // Closed last, so that it is the one that folds the log into the file.
  const std::unique_ptr<SqliteConnection> db_;
  ReaderConnections readers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(
    const std::filesystem::path& file) {
  DROVER_ASSIGN_OR_RETURN(auto writer, SqliteConnection::Open(file));
  // Closing a file that is refused must not fold a crash's log into it.
  std::error_code unreadable;
  const bool has_log =
      std::filesystem::exists(file.native() + "-wal", unreadable);
  sqlite3_db_config(writer->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                    has_log ? 1 : 0, nullptr);
  // Debian's build zeroes freed pages, which would double what a page's rewrite
  // costs.
  DROVER_RETURN_IF_ERROR(writer->RunScript(
      "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA "
      "temp_store = MEMORY;"
      " PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 67108864"));
  DROVER_RETURN_IF_ERROR(Migrate(*writer, SqliteMigrations()));
  DROVER_RETURN_IF_ERROR(ReadHead(*writer).status());
  DROVER_ASSIGN_OR_RETURN(const std::string mode,
                          writer->QueryBytes("PRAGMA journal_mode = WAL"));
  if (mode != "wal") {
    return absl::FailedPreconditionError(absl::StrCat(
        Printable(file.native()),
        " cannot use a write-ahead log; put it on a local file system"));
  }
  sqlite3_db_config(writer->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0,
                    nullptr);
  sqlite3_wal_hook(writer->handle(), Checkpoint, nullptr);
  return std::make_unique<SqliteStore>(std::move(writer), file);
}

}  // namespace drover
