#include "server/store/sqlite/snapshot.h"

#include <optional>
#include <utility>

#include "client/base/status_macros.h"

namespace drover {
namespace {

class SqliteSnapshot final : public Snapshot {
  using Row = SqliteConnection::Row;

 public:
  // `connection` must be in the transaction in which `head` was read.
  SqliteSnapshot(std::unique_ptr<SqliteConnection> connection,
                 const StoreHead& head, SqliteReaderPool& pool)
      : db_(std::move(connection)), head_(head), pool_(pool) {}

  ~SqliteSnapshot() override {
    if (db_->RollBack()) pool_.Return(std::move(db_));
  }

  const StoreHead& head() const override { return head_; }

  absl::StatusOr<int64_t> Bytes() override { return db_->UsedBytes(); }

  absl::StatusOr<SpecRow> Specs(JobId job) override {
    return FirstRow<SpecRow>(
        "SELECT * FROM specs WHERE first_job <= ? ORDER BY first_job DESC",
        {job.value()}, [](Row row) -> SpecRow {
          return {JobId(row.Integer(0)), JobId(row.Integer(1)), row.Bytes(2)};
        });
  }

  absl::StatusOr<std::string> Defaults(JobId first) override {
    return BytesOf(1, "SELECT * FROM defaults WHERE first_job = ?",
                   {first.value()});
  }

  absl::StatusOr<std::string> Page(PageId page) override {
    return BytesOf(3, "SELECT * FROM pages WHERE page = ?", {page.value()});
  }

  absl::StatusOr<std::vector<PageRow>> Pages(const PageQuery& query) override {
    std::vector<PageRow> rows;
    const auto collect = [&](Row row) {
      rows.push_back({PageId(row.Integer(0)), row.Bytes(3)});
      return std::ssize(rows) < query.limit;
    };
    if (query.open && query.states == 0) {
      DROVER_RETURN_IF_ERROR(db_->QueryChecked(
          query.descending ? "SELECT * FROM pages INDEXED BY open_pages"
                             " WHERE page <= ? AND open > 0 ORDER BY page DESC"
                           : "SELECT * FROM pages INDEXED BY open_pages"
                             " WHERE page >= ? AND open > 0 ORDER BY page",
          {query.from.value()}, collect));
    } else {
      DROVER_RETURN_IF_ERROR(db_->QueryChecked(
          query.descending
              ? "SELECT * FROM pages WHERE page <= ? AND page >= ?"
                " AND (? * open > 0 OR states & ?) ORDER BY page DESC"
              : "SELECT * FROM pages WHERE page >= ? AND page <= ?"
                " AND (? * open > 0 OR states & ?) ORDER BY page",
          {query.from.value(), query.last().value(), query.open ? 1 : 0,
           query.states},
          collect));
    }
    return rows;
  }

  absl::StatusOr<ChangeRow> Events(ChangeId after) override {
    return FirstRow<ChangeRow>(
        "SELECT * FROM events WHERE last_change > ? ORDER BY last_change",
        {after.value()}, [](Row row) {
          return ChangeRow{ChangeId(row.Integer(0)), row.Bytes(1)};
        });
  }

  absl::StatusOr<std::string> Details(ChangeId change) override {
    return BytesOf(1, "SELECT * FROM details WHERE change = ?",
                   {change.value()});
  }

  absl::StatusOr<std::optional<RequestRow>> Request(
      const std::string& id) override {
    return FirstRow<std::optional<RequestRow>>(
        "SELECT * FROM requests WHERE id = ?", {id}, [&](Row row) {
          const JobRange jobs{JobId(row.Integer(1)), row.Integer(2)};
          return RequestRow{id, jobs, FromMicros(row.Integer(3)), row.Bytes(5)};
        });
  }

  absl::StatusOr<std::string> Entry(EntryKind kind,
                                    const std::string& key) override {
    return BytesOf(2, "SELECT * FROM entries WHERE kind = ? AND key = ?",
                   {static_cast<int64_t>(kind), key});
  }

  absl::StatusOr<std::vector<EntryRow>> Entries(EntryKind kind,
                                                const std::string& from,
                                                const std::string& to,
                                                size_t limit) override {
    std::vector<EntryRow> rows;
    DROVER_RETURN_IF_ERROR(db_->QueryChecked(
        "SELECT * FROM entries WHERE kind = ? AND key >= ? ORDER BY key",
        {static_cast<int64_t>(kind), from}, [&](Row row) {
          std::string key = row.Bytes(1);
          if (rows.size() == limit || (!to.empty() && key >= to)) return false;
          rows.push_back({std::move(key), row.Bytes(2)});
          return true;
        }));
    return rows;
  }

  absl::StatusOr<std::vector<OutputChunk>> Output(
      const OutputKey& key, int64_t offset, size_t enough_bytes) override {
    std::vector<OutputChunk> chunks;
    size_t bytes = 0;
    DROVER_RETURN_IF_ERROR(db_->QueryChecked(
        "SELECT * FROM output WHERE job = ?1 AND attempt = ?2 AND stream = ?3"
        " AND start >= (SELECT coalesce(max(start), 0) FROM output"
        "  WHERE job = ?1 AND attempt = ?2 AND stream = ?3 AND start <= ?4)"
        " AND start + length(data) > ?4 ORDER BY start",
        {key.job.value(), key.attempt, int64_t{key.stream}, offset},
        [&](Row row) {
          chunks.push_back({key, row.Integer(3), row.Bytes(4), row.Bytes(6)});
          return (bytes += chunks.back().data.size()) < enough_bytes;
        }));
    return chunks;
  }

 private:
  // Converts the query's first row, or returns an empty value if it has none.
  template <typename Value>
  absl::StatusOr<Value> FirstRow(const char* sql,
                                 SqliteConnection::Parameters parameters,
                                 absl::FunctionRef<Value(Row)> convert) {
    Value value;
    DROVER_RETURN_IF_ERROR(db_->QueryChecked(sql, parameters, [&](Row row) {
      value = convert(row);
      return false;
    }));
    return value;
  }

  absl::StatusOr<std::string> BytesOf(int column, const char* sql,
                                      SqliteConnection::Parameters parameters) {
    return FirstRow<std::string>(sql, parameters,
                                 [&](Row row) { return row.Bytes(column); });
  }

  std::unique_ptr<SqliteConnection> db_;
  const StoreHead head_;
  SqliteReaderPool& pool_;
};

}  // namespace

absl::StatusOr<SqliteHead> ReadHead(SqliteConnection& connection) {
  std::optional<SqliteHead> head;
  DROVER_RETURN_IF_ERROR(connection.QueryChecked(
      "SELECT * FROM head", {}, [&](SqliteConnection::Row row) {
        head = {{static_cast<uint32_t>(row.Integer(0)), Epoch(row.Integer(1)),
                 JobId(row.Integer(2)), ChangeId(row.Integer(3)),
                 ChangeId(row.Integer(4))},
                row.Integer(5)};
        return false;
      }));
  if (head) return *head;
  return connection.DamagedError("its head is missing");
}

absl::Status SqliteReaderPool::Reserve(size_t count) {
  // A connection opens the write-ahead log only when it first reads.
  std::vector<std::unique_ptr<Snapshot>> snapshots(count);
  for (auto& snapshot : snapshots) {
    DROVER_ASSIGN_OR_RETURN(snapshot, Read());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Snapshot>> SqliteReaderPool::Read() {
  std::unique_ptr<SqliteConnection> connection;
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (connection == nullptr) {
    DROVER_ASSIGN_OR_RETURN(connection, SqliteConnection::Open(file_));
  }
  DROVER_RETURN_IF_ERROR(connection->Run("BEGIN"));
  DROVER_ASSIGN_OR_RETURN(const SqliteHead head, ReadHead(*connection));
  return std::make_unique<SqliteSnapshot>(std::move(connection), head, *this);
}

void SqliteReaderPool::Return(std::unique_ptr<SqliteConnection> connection) {
  const MutexLock lock(mutex_);
  idle_.push_back(std::move(connection));
}

}  // namespace drover
