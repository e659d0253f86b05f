#include "server/store/postgres/copy_from_sqlite.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "server/store/postgres/postgres_store.h"
#include "server/store/postgres/schema.h"
#include "server/store/sqlite/connection.h"
#include "server/store/sqlite/schema.h"
#include "server/store/sqlite/sqlite_store.h"

namespace drover::postgres {
namespace {

constexpr std::chrono::minutes kCopyTimeLimit{10};

// A PostgreSQL table, and the SQLite query that selects its columns in order:
// first `numbers` integers and then `blobs` blobs.
struct TableToCopy {
  const char* name;
  const char* query;
  int numbers;
  int blobs;
  // What each row adds to drover_head.bytes, besides its blobs.
  int64_t overhead = kRowOverheadBytes;
};

constexpr auto kTablesToCopy = std::to_array<TableToCopy>({
    {"drover_specs", "SELECT first_job, defaults, specs FROM specs", 2, 1},
    {"drover_defaults", "SELECT first_job, spec FROM defaults", 1, 1},
    {"drover_pages", "SELECT page, open, states, log FROM pages", 3, 1,
     /*overhead=*/0},
    {"drover_events", "SELECT last_change, log FROM events", 1, 1},
    {"drover_details", "SELECT change, details FROM details", 1, 1},
    {"drover_requests",
     "SELECT first_job, count, time_us, id, duplicates FROM requests", 3, 2},
    {"drover_entries", "SELECT kind, key, value FROM entries", 1, 2},
    {"drover_output",
     "SELECT job, attempt, stream, start, data, marks FROM output", 4, 2},
});

// Collects rows for one table, and inserts them with a single statement.
class RowBatch {
 public:
  explicit RowBatch(const TableToCopy& table)
      : table_(table), numbers_(table.numbers), blobs_(table.blobs) {}

  void Add(SqliteConnection::Row row) {
    int column = 0;
    for (auto& numbers : numbers_) numbers.push_back(row.Integer(column++));
    for (auto& blobs : blobs_)
      bytes_ += std::ssize(blobs.emplace_back(row.Bytes(column++)));
    bytes_ += table_.overhead;
  }

  bool full() const { return bytes_ >= int64_t{4} << 20; }

  absl::Status Send(Connection& connection) {
    std::vector<Parameter> columns(numbers_.begin(), numbers_.end());
    for (auto& blobs : blobs_) {
      columns.emplace_back(
          std::vector<std::string_view>(blobs.begin(), blobs.end()));
      blobs.clear();
    }
    for (auto& numbers : numbers_) numbers.clear();
    return connection
        .Run({InsertInto(table_.name, std::move(columns)),
              {"UPDATE drover_head SET bytes = bytes + $1",
               {std::exchange(bytes_, 0)}}},
             kCopyTimeLimit)
        .status();
  }

 private:
  const TableToCopy& table_;
  std::vector<std::vector<int64_t>> numbers_;
  std::vector<std::vector<std::string>> blobs_;
  int64_t bytes_ = 0;
};

absl::Status HasJobsError() {
  return absl::FailedPreconditionError(
      "the database already has Drover's jobs; copy into an empty one");
}

// This check comes before the tables are migrated. If the database was named by
// mistake, a migration would encrypt its jobs with this store's key.
absl::Status CheckHasNoJobs(const Target& target) {
  DROVER_ASSIGN_OR_RETURN(const auto connection, Connection::Open(target));
  DROVER_ASSIGN_OR_RETURN(
      const QueryResult tables,
      connection->Run({{"SELECT WHERE to_regclass('drover_head') IS NOT NULL"}},
                      kCopyTimeLimit));
  if (tables.size() == 0) return absl::OkStatus();
  DROVER_ASSIGN_OR_RETURN(
      const QueryResult head,
      connection->Run({{"SELECT last_job FROM drover_head"}}, kCopyTimeLimit));
  return head.Integer(0, 0) == 0 ? absl::OkStatus() : HasJobsError();
}

// Begins the copy's transaction and writes the head. The transaction locks
// drover_leader, so no replica can become the leader during the copy.
absl::Status BeginCopy(Connection& connection, const StoreHead& head) {
  std::vector<Statement> statements = BeginWriting(kCopyTimeLimit);
  statements.push_back(
      {"SELECT last_job, (term_end > clock_timestamp())::int::bigint"
       " FROM drover_head, drover_leader FOR UPDATE"});
  DROVER_ASSIGN_OR_RETURN(const QueryResult found,
                          connection.Run(statements, kCopyTimeLimit));
  if (found.Integer(0, 0) != 0) return HasJobsError();
  if (found.Integer(0, 1) != 0)
    return absl::FailedPreconditionError(
        "a droverd is using the database; stop it first");
  return connection
      .Run({{"DELETE FROM drover_entries"},
            {"DELETE FROM drover_events"},
            {"UPDATE drover_head SET store_id = $1, epoch = epoch + $2, "
             "last_job = $3, last_change = $4,"
             " horizon = $5, bytes = 0",
             {int64_t{head.store_id}, head.epoch.value(), head.last_job.value(),
              head.last_change.value(), head.horizon.value()}}},
           kCopyTimeLimit)
      .status();
}

}  // namespace

absl::StatusOr<int64_t> CopyFromSqlite(const std::filesystem::path& file,
                                       const Target& target,
                                       const Keyring& keys) {
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable))
    return absl::NotFoundError("there is no store at " +
                               Printable(file.native()));
  // Opening the store migrates it to the newest schema.
  DROVER_ASSIGN_OR_RETURN(const auto store, OpenSqliteStore(file, keys));
  DROVER_ASSIGN_OR_RETURN(const auto snapshot, store->Read());
  DROVER_ASSIGN_OR_RETURN(const auto from, SqliteConnection::Open(file));
  DROVER_RETURN_IF_ERROR(CheckIntact(*from, SqliteMigrations()));
  DROVER_RETURN_IF_ERROR(CheckHasNoJobs(target));
  DROVER_RETURN_IF_ERROR(Prepare(target, keys));
  DROVER_ASSIGN_OR_RETURN(const auto to, Connection::Open(target));
  DROVER_RETURN_IF_ERROR(BeginCopy(*to, snapshot->head()));
  int64_t rows = 0;
  for (const TableToCopy& table : kTablesToCopy) {
    RowBatch batch(table);
    DROVER_RETURN_IF_ERROR(
        from->ForEachRow(table.query, [&](SqliteConnection::Row row) {
          ++rows;
          batch.Add(row);
          return batch.full() ? batch.Send(*to) : absl::OkStatus();
        }));
    DROVER_RETURN_IF_ERROR(batch.Send(*to));
  }
  DROVER_RETURN_IF_ERROR(to->Run({{"COMMIT"}}, kCopyTimeLimit).status());
  return rows;
}

}  // namespace drover::postgres
